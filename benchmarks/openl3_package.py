"""Embed clips with the real `openl3` package. This script runs in that package's own environment.

Usage: python openl3_package.py WEIGHTS.h5 CLIPS.npy OUT.npz THREADS BATCH_SIZE...
"""

import sys
import time

import numpy as np
import tensorflow as tf


def main(weights_path: str, clips_path: str, output_path: str, thread_count: str, *batch_sizes: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(int(thread_count))
    tf.config.threading.set_inter_op_parallelism_threads(1)
    import openl3

    model = openl3.models.load_audio_embedding_model_from_path(weights_path, "mel256", 512)
    clips, seconds = list(np.load(clips_path)), []
    for batch_size in map(int, batch_sizes):
        for clip_subset in (clips[: 2 * batch_size], clips):  # The first pass warms up.
            start_time = time.perf_counter()
            embeddings, _ = openl3.get_audio_embedding(
                clip_subset, 48_000, model, center=False, batch_size=batch_size, verbose=False
            )
        seconds.append(time.perf_counter() - start_time)
    np.savez(output_path, embeddings=np.concatenate(embeddings), seconds=seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])

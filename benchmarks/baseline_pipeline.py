"""A reference implementation of the papers' pipeline, using every core in each stage except training.

Scaper writes WAV files, clips are cut from them, each embedding is saved to a file, and episodes loop over
scikit-learn. It reuses a finished run's plan and support draws at no cost, embeds in batches at that run's
precision, trains with the product's training loop, and scores the base classes only once.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from benchmarks.reference_scores import compute_reference_scores
from benchmarks.timing import time_call
from fsl.core.seeding import create_generator
from fsl.encoders.base import embed_audio
from fsl.encoders.spec import EncoderSpec, load_encoder
from fsl.evaluation.counts import iterate_unscored_rows
from fsl.evaluation.support import Episodes
from fsl.mixing.clipset import ClipSet
from fsl.mixing.plan import Plan
from fsl.mixing.render import iterate_soundscapes, open_renderer, slice_clip
from fsl.runs import Run
from fsl.store import schemas
from fsl.store.sharded_array import ShardedArray, write_shard
from fsl.training.base import train_base_model
from fsl.training.model import BaseClassifier

CHUNKS_PER_WORKER = 8
TEST_SPLITS = ("base-test", "novel-test")


def run_baseline_pipeline(
    source_run: Run, spec: EncoderSpec, output_directory: Path, worker_count: int
) -> tuple[dict[str, float], pd.DataFrame]:
    """Repeat `source_run` with the encoder `spec`, writing intermediate files to `output_directory`.

    Returns:
        Each stage's seconds, and the overall novel F-measure (column `plain`) of each method, size and condition.
    """
    plan, experiment = Plan.from_directory(source_run.path), source_run.experiment
    id_chunks = np.array_split(plan.soundscapes.soundscape_id, worker_count * CHUNKS_PER_WORKER)
    chunks = [plan.select_soundscapes(soundscape_ids) for soundscape_ids in id_chunks]
    cells = list(itertools.product(experiment.methods, experiment.support.sizes, experiment.support.conditions))
    seconds = {}
    with Parallel(worker_count) as pool:

        def time_parallel_map[Item](function: Callable[[Item], object], items: Sequence[Item]) -> tuple[float, object]:
            return time_call(lambda: pool(delayed(function)(item) for item in items))

        seconds["mix"], _ = time_parallel_map(partial(_write_soundscapes, source_run, output_directory), chunks)
        seconds["cut"], _ = time_parallel_map(partial(_write_clips, output_directory), chunks)
        seconds["embed"], _ = time_parallel_map(partial(_write_embeddings, source_run, spec, output_directory), chunks)
        seconds["train"], _ = time_call(partial(_train_classifier, source_run, spec, output_directory, plan))
        seconds["episodes"], scores = time_parallel_map(partial(_evaluate_cell, source_run, output_directory), cells)
    return seconds, pd.DataFrame(cells, columns=["method", "n_support", "support"]).assign(plain=scores)


def _write_soundscapes(source_run: Run, directory: Path, plan: Plan) -> None:
    renderer = open_renderer(source_run.make_renderer_spec(renderer="scaper"))
    for soundscape, events in iterate_soundscapes(plan):
        audio = renderer.render_soundscape(soundscape, events)
        soundfile.write(directory / f"s{soundscape.soundscape_id}.wav", audio, renderer.rate, "FLOAT")


def _write_clips(directory: Path, plan: Plan) -> None:
    for soundscape_id, clips in plan.clips.groupby("soundscape_id"):
        audio, sample_rate = soundfile.read(directory / f"s{soundscape_id}.wav", dtype="float32")
        for clip in clips.itertuples():
            clip_audio = slice_clip(audio, clip, sample_rate)
            soundfile.write(directory / f"{clip.clip_id}.wav", clip_audio, sample_rate, "FLOAT")


def _write_embeddings(source_run: Run, spec: EncoderSpec, directory: Path, plan: Plan) -> None:
    clips = (soundfile.read(directory / f"{clip_id}.wav", dtype="float32")[0] for clip_id in plan.clips.clip_id)
    precision = source_run.record["encoders"][spec.name]["precision"]
    embeddings = embed_audio(load_encoder(spec, "cpu"), clips, precision=precision)
    for clip_id, embedding in zip(plan.clips.clip_id, embeddings, strict=True):
        np.save(directory / f"{clip_id}.npy", embedding)


def _read_clips(source_run: Run, *splits: str) -> ClipSet:
    record = source_run.record
    novel_classes = record["classes"]["novel-test"] if "novel-test" in splits else []
    plans = [source_run.home / "store" / record["plans"][split] for split in splits]
    return ClipSet.from_plans(plans, [*record["classes"]["base"], *novel_classes])


def _train_classifier(source_run: Run, spec: EncoderSpec, directory: Path, plan: Plan) -> None:
    """Train the base model, save it with the training and query features, and score the base classes."""
    clip_ids = plan.clips.clip_id.to_numpy()
    write_shard(directory, clip_ids, np.stack([np.load(directory / f"{clip_id}.npy") for clip_id in clip_ids]))
    embeddings, queries = ShardedArray([directory]), _read_clips(source_run, *TEST_SPLITS)
    training, validation = _read_clips(source_run, "base-train"), _read_clips(source_run, "base-val")
    _, model, _ = train_base_model(spec, embeddings, training, validation, source_run.experiment.training, device="cpu")
    model.write_model_file(directory)
    with torch.no_grad():
        np.save(directory / "training.npy", model.head(torch.from_numpy(embeddings.take_rows(training.ids))).numpy())
        query_features = model.head(torch.from_numpy(embeddings.take_rows(queries.ids)))
        np.save(directory / "queries.npy", query_features.numpy())
        for class_index, logits in enumerate(model.classifier(query_features).T.numpy()):
            compute_reference_scores(queries, logits, class_index, np.empty(0, int), reweight=True)


def _compute_logistic_logits(
    support: NDArray[np.float32], negatives: NDArray[np.float32], query_features: NDArray[np.float32]
) -> NDArray[np.float32]:
    targets = np.repeat([1, 0], [support.shape[1], len(negatives)])
    estimators = [
        LogisticRegression(class_weight="balanced", max_iter=1_000).fit(np.vstack([positives, negatives]), targets)
        for positives in support
    ]
    weights = np.vstack([estimator.coef_ for estimator in estimators])
    intercepts = np.vstack([estimator.intercept_ for estimator in estimators])
    return np.asarray(weights @ query_features.T + intercepts)


@torch.no_grad()
def _evaluate_cell(source_run: Run, directory: Path, cell: tuple[str, int, str]) -> float:
    """Return the mean novel F-measure of `cell`: a method, support size and condition."""
    (method, size, condition), experiment = cell, source_run.experiment
    queries, classifier = _read_clips(source_run, *TEST_SPLITS), BaseClassifier.from_directory(directory).classifier
    training_features, query_features = np.load(directory / "training.npy"), np.load(directory / "queries.npy")
    support_table = source_run.read_table(schemas.SUPPORT, filters=schemas.build_filters(support=condition))
    novel_classes = source_run.record["classes"]["novel-test"]
    episodes = Episodes.from_tables(support_table, source_run.read_table(schemas.HALVES), novel_classes, size)
    (negative_count,) = experiment.logistic.negatives
    base_count, f_measures = len(queries.classes) - len(novel_classes), []
    for episode, support_ids in enumerate(episodes.support):
        support = query_features[queries.find_rows(support_ids)]
        if method == "prototype":
            prototypes = normalize(torch.from_numpy(support), dim=-1).mean(dim=1)
            logits = classifier(torch.from_numpy(query_features), prototypes).T.numpy()
        else:
            rng = create_generator(experiment.evaluation.seed, "negatives", episode)
            negatives = training_features[rng.choice(len(training_features), negative_count, replace=False)]
            logits = _compute_logistic_logits(support, negatives, query_features)
        unscored = iterate_unscored_rows(
            episodes.build_unscored_mask(queries, range(episode, episode + 1)), len(novel_classes)
        )
        for class_index, (class_logits, unscored_rows) in enumerate(zip(logits, unscored, strict=True), base_count):
            scores = compute_reference_scores(queries, class_logits, class_index, unscored_rows, reweight=True)
            f_measures += scores.f_measure[scores.stratum == "all"].tolist()
    return float(np.mean(f_measures))

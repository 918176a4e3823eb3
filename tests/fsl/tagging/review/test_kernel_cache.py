import numpy as np
import pytest

from fsl.tagging.review.kernel_cache import KernelCache
from fsl.tagging.review.recordings import RecordingCache


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [0, 2**20, 2**30])
def test_candidates_do_not_depend_on_cache_size(model, paths, home, max_bytes):
    (classifier,) = (fit.classifier for fit in model.fit_classes())
    references = model.references[classifier.spec]
    recordings = RecordingCache(paths, home / "review", None, lambda step, done, total: None)
    indexes = recordings.load_indexes(model.encoder, classifier.spec, references.projection)
    candidates = KernelCache(indexes, references.shared_negatives.landmarks, max_bytes).find_candidates(classifier)
    for recording_id, index in indexes.items():
        expected = index.find_candidates(classifier)["rise"]
        assert len(expected) >= 2
        np.testing.assert_allclose(candidates[recording_id]["rise"], expected, atol=1e-3)

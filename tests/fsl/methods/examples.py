"""Source code of custom methods."""

import re

from tests.helpers import REPOSITORY

DOCUMENTED_METHOD, MINIMAL_METHOD, *_ = re.findall(
    r"```python\n(.*?)```", (REPOSITORY / "docs/custom-methods.md").read_text(), re.DOTALL
)
# Its score is the cosine with the mean of the normalized support vectors, mapped to [0, 1].
COSINE_METHOD = """import numpy as np

def normalize(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)

def score_queries(base, support, support_classes, queries):
    prototypes = np.stack([normalize(support[support_classes == k]).mean(axis=0) for k in np.unique(support_classes)])
    scores = (1 + normalize(queries) @ normalize(prototypes).T) / 2
    return scores
"""


def replace_return(statement):
    """Return `COSINE_METHOD` with `statement` on line 9, instead of its final `return`."""
    return COSINE_METHOD.replace("return scores", statement)

"""Converting an external method's probabilities to the logits that are scored."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

# Replaces the infinite logits of probabilities 0 and 1. No other float64 probability has a larger magnitude.
MAX_LOGIT = 750.0


def convert_to_logits(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the finite logit of each of `probabilities`, in the same order and shape."""
    return np.asarray(special.logit(probabilities).clip(-MAX_LOGIT, MAX_LOGIT))

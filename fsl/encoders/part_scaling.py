"""Centering and scaling the parts of a concatenated encoder, so that each has the same total variance."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save


@dataclass(frozen=True)
class PartScaling:
    """An affine map of concatenated embeddings. `offsets` and `scales` have shape (dimensions of all parts,)."""

    offsets: NDArray[np.float32]
    scales: NDArray[np.float32]

    @classmethod
    def from_embeddings(cls, parts: Sequence[NDArray[np.floating]]) -> Self:
        """Fit to `parts`, each of shape (clips, dimensions). The output's mean variance per dimension is 1."""
        part_variance = sum(part.shape[1] for part in parts) / len(parts)
        # A constant part has no variance to scale.
        variances = [part.var(axis=0, dtype=np.float64).sum() or part_variance for part in parts]
        scales = np.repeat(np.sqrt(part_variance / np.array(variances)), [part.shape[1] for part in parts])
        offsets = np.concatenate([part.mean(axis=0, dtype=np.float64) for part in parts])
        return cls(offsets.astype(np.float32), scales.astype(np.float32))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the file that `write_file` wrote to `path`."""
        return cls(**load_file(path))

    def write_file(self, path: Path) -> None:
        """Write `offsets` and `scales` to `path`, as safetensors."""
        path.write_bytes(save(vars(self)))

    def concatenate_parts(self, parts: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        """Map `parts`, each of shape (clips, dimensions), to (clips, dimensions of all parts)."""
        return (np.concatenate(parts, axis=1) - self.offsets) * self.scales

"""Approximate nearest neighbours by random projection trees, in O(n log n) time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fsl.audio.fingerprints import FloatArray
from fsl.core.seeding import create_generator

type IndexArray = NDArray[np.intp]

LEAF_SIZE = 512
TREE_COUNT = 4


def find_neighbor_pairs(points: FloatArray, neighbor_count: int, queries: FloatArray | None = None) -> IndexArray:
    """Return unique rows (i, j), i != j, where `points[j]` is one of the `neighbor_count` nearest to `queries[i]`.

    Both arrays have shape (n, dimensions), and `queries` defaults to `points`. Distance is Euclidean.
    The search is deterministic, and exact for n <= LEAF_SIZE.
    """
    point_count = len(points)
    if point_count < 2:
        return np.empty((0, 2), np.intp)
    vectors = np.asarray(points if queries is None else np.concatenate([points, queries]), np.float32)
    vectors = vectors - vectors.mean(axis=0)
    query_offset = len(vectors) - point_count
    leaf_size = LEAF_SIZE * len(vectors) // point_count
    tree_count = 1 if point_count <= LEAF_SIZE else TREE_COUNT
    neighbors = np.zeros((point_count, tree_count, neighbor_count), np.intp)
    distances = np.full(neighbors.shape, np.inf, np.float32)
    for tree_index in range(tree_count):
        for leaf in _partition_vectors(vectors, leaf_size, create_generator(0, "neighbors", tree_index)):
            rows, columns = leaf[leaf >= query_offset] - query_offset, leaf[leaf < point_count]
            if not len(rows) or not len(columns):
                continue
            matrix = compute_squared_distances(vectors[rows + query_offset], vectors[columns])
            matrix[rows[:, None] == columns] = np.inf
            count = min(neighbor_count, len(columns))
            nearest = np.argpartition(matrix, count - 1, axis=1)[:, :count]
            neighbors[rows, tree_index, :count] = columns[nearest]
            distances[rows, tree_index, :count] = np.take_along_axis(matrix, nearest, axis=1)
    return _select_nearest(neighbors.reshape(point_count, -1), distances.reshape(point_count, -1), neighbor_count)


def compute_squared_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the squared Euclidean distances between the rows of two arrays, of shape (len(first), len(second))."""
    return np.asarray(np.maximum((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T, 0))


def _partition_vectors(vectors: FloatArray, leaf_size: int, random: np.random.Generator) -> Iterator[IndexArray]:
    """Yield the row indices of each leaf. Median splits bound the depth even if all vectors are equal."""
    stack = [np.arange(len(vectors))]
    while stack:
        indices = stack.pop()
        if len(indices) <= leaf_size:
            yield indices
        else:
            first, second = vectors[random.choice(indices, 2, replace=False)]
            stack += np.array_split(indices[np.argsort(vectors[indices] @ (first - second), kind="stable")], 2)


def _select_nearest(neighbors: IndexArray, distances: FloatArray, neighbor_count: int) -> IndexArray:
    """Merge the trees' results, of shape (queries, candidates), into pairs."""
    order = np.lexsort((distances, neighbors))
    neighbors, distances = np.take_along_axis(neighbors, order, 1), np.take_along_axis(distances, order, 1)
    distances[:, 1:][neighbors[:, 1:] == neighbors[:, :-1]] = np.inf
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :neighbor_count]
    rows, ranks = np.nonzero(np.isfinite(np.take_along_axis(distances, nearest, 1)))
    return np.column_stack([rows, neighbors[rows, nearest[rows, ranks]]])

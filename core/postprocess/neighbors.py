"""Exact nearest neighbors and farthest distances, computed in tiles so that memory is linear in the point count."""

import threading
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel
from core.parallel import limit_blas_threads, map_in_threads, split_range
from core.progress import SILENT, Progress

_TILE_SIZE = 1024
_EXTRA_CANDIDATES = 3  # rounding error in the matrix product may swap near ties


class Neighbors(NamedTuple):
    """nearest: (points, k) int32, nearest first. distances: (points, k), squared. farthest: (points,), squared."""

    nearest: Array
    distances: Array
    farthest: Array


def find_neighbors(points: Array, neighbor_count: int, progress: Progress = SILENT) -> Neighbors:
    """`points` is (points, dimensions) float32. Each point is its own neighbor, and the lower index wins a tie."""
    point_count = len(points)
    shape = point_count, min(neighbor_count + _EXTRA_CANDIDATES, point_count)
    result = Neighbors(np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32), np.zeros(point_count, np.float32))
    squared_norms = np.einsum("ij,ij->i", points, points)
    blocks = split_range(point_count, _TILE_SIZE)
    locks = [threading.Lock() for _ in blocks]
    # Distance is symmetric, so a tile serves its rows and its columns. Tiles along a diagonal rarely share a lock.
    tiles = [(first, first + diagonal) for diagonal in range(len(blocks)) for first in range(len(blocks) - diagonal)]

    def process_tile(tile: tuple[int, int]) -> None:
        rows, columns = blocks[tile[0]], blocks[tile[1]]
        products = points[rows] @ points[columns].T
        with locks[tile[0]], nullcontext() if rows == columns else locks[tile[1]]:
            _scan_tile(products, squared_norms, rows.start, columns.start, *result)
        advance()

    with progress.track_task("Finding neighbors", len(tiles)) as advance, limit_blas_threads():
        map_in_threads(process_tile, tiles)
    sources = np.repeat(np.arange(point_count, dtype=np.int32), shape[1])
    exact = compute_pair_distances(points, sources, result.nearest.ravel()).reshape(shape)
    order = np.lexsort((result.nearest, exact))[:, :neighbor_count]
    return Neighbors(np.take_along_axis(result.nearest, order, 1), np.take_along_axis(exact, order, 1), result.farthest)


def compute_pair_distances(points: Array, first_indices: Array, second_indices: Array) -> Array:
    """(pairs,) squared distances, computed from differences so that equal points give equal values."""
    first, second = np.asarray(first_indices, np.int32), np.asarray(second_indices, np.int32)
    chunks = split_range(len(first), 1 << 15)
    return np.concatenate(map_in_threads(lambda s: _sum_squared_differences(points, first[s], second[s]), chunks))


@compile_kernel(fastmath=True)
def _sum_squared_differences(points: Array, first_indices: Array, second_indices: Array) -> Array:
    distances = np.empty(len(first_indices), np.float32)
    for pair in range(len(first_indices)):
        first, second = points[first_indices[pair]], points[second_indices[pair]]
        total = np.float32(0)
        for dimension in range(len(first)):
            difference = first[dimension] - second[dimension]
            total += difference * difference
        distances[pair] = total
    return distances


@compile_kernel()
def _scan_tile(
    tile: Array, norms: Array, top: int, left: int, nearest: Array, distances: Array, farthest: Array
) -> None:
    """Update both points of each pair in a tile of dot products, which is overwritten. `norms` are squared."""
    width = tile.shape[1]
    column_norms, column_farthest = norms[left : left + width], farthest[left : left + width]
    column_limits = np.full(width, -np.inf, np.float32)  # a tile on the diagonal contains each pair twice
    if top != left:
        for column in range(width):
            column_limits[column] = distances[left + column, -1]
    words = np.zeros((width + 7) // 8, np.uint64)
    flags = words.view(np.uint8)
    for row in range(len(tile)):
        point, values = top + row, tile[row]
        norm, limit = norms[point], distances[point, -1]
        for column in range(width):
            distance = norm + column_norms[column] - np.float32(2) * values[column]
            values[column] = distance
            column_farthest[column] = max(column_farthest[column], distance)
        # Positive floats sort like their bit patterns, and an integer maximum vectorizes.
        bits, largest = values.view(np.int32), np.int32(0)
        for column in range(width):
            largest = max(largest, bits[column])
        farthest[point] = max(farthest[point], np.int32(largest).view(np.float32))
        for column in range(width):
            flags[column] = (values[column] <= limit) | (values[column] <= column_limits[column])
        for word in range(len(words)):  # few flags are set, so they are tested eight at a time
            if words[word]:
                for column in range(8 * word, min(8 * word + 8, width)):
                    distance = values[column]
                    if distance <= limit:
                        limit = _insert_neighbor(nearest, distances, point, left + column, distance)
                    if distance <= column_limits[column]:
                        column_limits[column] = _insert_neighbor(nearest, distances, left + column, point, distance)


@compile_kernel(inline="always")
def _insert_neighbor(nearest: Array, distances: Array, point: int, neighbor: int, distance: float) -> float:
    """Insert `neighbor` into the point's bounded sorted list, and return the list's largest distance."""
    size = position = nearest.shape[1]
    while position > 0:
        previous = distances[point, position - 1]
        if previous < distance or (previous == distance and nearest[point, position - 1] < neighbor):
            break
        if position < size:
            nearest[point, position], distances[point, position] = nearest[point, position - 1], previous
        position -= 1
    if position < size:
        nearest[point, position], distances[point, position] = neighbor, distance
    return distances[point, size - 1]

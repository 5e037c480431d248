"""A linear assignment solver that a kernel can call once per image pair.

The size is fixed and the costs are integers, so each row scan compiles to a few SIMD instructions. For the same
reason, the low bits of a minimum hold its index.
"""

import numpy as np

from core.arrays import Array
from core.kernel_cache import compile_kernel

_INDEX_BITS = 5
POINT_COUNT = 2**_INDEX_BITS
MAX_COST = 2**16
_INDEX_MASK = POINT_COUNT - 1
_INFINITY = 2**30


@compile_kernel()
def solve_assignment(costs: Array) -> int:
    """Return the minimum total cost for (POINT_COUNT, POINT_COUNT) int32 `costs` in 0..MAX_COST.

    It uses shortest augmenting paths (Jonker and Volgenant, 1987), initialized by column reduction.
    """
    state = np.empty((5, POINT_COUNT), np.int32)
    row_by_column, column_by_row, duals, paths, settled = state[0], state[1], state[2], state[3], state[4]
    for k in range(POINT_COUNT):
        row_by_column[k], column_by_row[k], duals[k] = -1, -1, _INFINITY
    for row in range(POINT_COUNT):
        for k in range(POINT_COUNT):
            duals[k] = min(duals[k], np.int32(costs[row, k] << _INDEX_BITS | row))
    for k in range(POINT_COUNT):
        row, duals[k] = duals[k] & _INDEX_MASK, duals[k] >> _INDEX_BITS
        if column_by_row[row] < 0:
            row_by_column[k], column_by_row[row] = row, k

    for free_row in range(POINT_COUNT):
        if column_by_row[free_row] >= 0:
            continue
        # Dijkstra's search for a free column. `paths` holds each column's distance and previous row.
        for k in range(POINT_COUNT):
            paths[k], settled[k] = _INFINITY, 0
        row, offset = free_row, np.int32(0)
        while row >= 0:
            nearest, row_costs = np.int32(2**31 - 1), costs[row]
            for k in range(POINT_COUNT):
                path = min(paths[k], np.int32((offset + row_costs[k] - duals[k]) << _INDEX_BITS | row | settled[k]))
                paths[k] = path
                nearest = min(nearest, np.int32(path & ~_INDEX_MASK | k | settled[k]))
            column, shortest = nearest & _INDEX_MASK, nearest >> _INDEX_BITS
            settled[column] = _INFINITY
            row = row_by_column[column]
            if row >= 0:
                offset = np.int32(shortest - costs[row, column] + duals[column])
        for k in range(POINT_COUNT):
            duals[k] += min((paths[k] >> _INDEX_BITS) - shortest, 0)
        while column >= 0:
            row = paths[column] & _INDEX_MASK
            row_by_column[column] = row
            column_by_row[row], column = column, column_by_row[row]

    total = 0
    for row in range(POINT_COUNT):
        total += costs[row, column_by_row[row]]
    return total

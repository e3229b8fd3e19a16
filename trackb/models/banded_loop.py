"""The LDLᵀ factorisation of a pentadiagonal matrix, compiled. `banded.py` says what it solves."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, error_model="numpy")
def solve_in_loop(bands: np.ndarray, rhs: np.ndarray, x: np.ndarray) -> None:
    """Fill x [G, C, N], given `bands` [G, 3, N] and `rhs` [G, C, N]."""
    groups, channels, size = rhs.shape
    # L[t + 1, t], L[t + 2, t] and 1 / D[t]; and the unknowns, with a frame's channels side by side.
    near, far, inverse, z = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros((size + 2, channels))
    for g in range(groups):
        near_1 = far_1 = far_2 = coupling_1 = second_1 = second_2 = 0.0  # of the rows one and two before
        z[:] = 0
        for t in range(size):
            for c in range(channels):
                z[t + 2, c] = rhs[g, c, t] - far_2 * z[t, c] - near_1 * z[t + 1, c]
            inverse[t] = 1 / (bands[g, 0, t] - far_2 * second_2 - near_1 * coupling_1)
            coupling_1 = bands[g, 1, t] - near_1 * second_1
            second_2, second_1, far_2 = second_1, bands[g, 2, t], far_1
            near[t] = near_1 = coupling_1 * inverse[t]
            far[t] = far_1 = second_1 * inverse[t]
        for t in range(size - 1, -1, -1):
            next_1, next_2 = min(t + 3, size + 1), min(t + 4, size + 1)
            for c in range(channels):
                x[g, c, t] = z[t + 2, c] = z[t + 2, c] * inverse[t] - far[t] * z[next_2, c] - near[t] * z[next_1, c]

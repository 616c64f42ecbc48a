"""Coalitions by bit mask: bit i stands for client i, so 0 is empty and 2^n − 1 is everyone."""

import numpy as np
from numpy.typing import NDArray

MAX_EXACT_CLIENTS = 20


def all_coalitions(n: int) -> NDArray[np.bool_]:
    """The members (2^n, n) of every coalition, by bit mask."""
    if not 1 <= n <= MAX_EXACT_CLIENTS:
        raise ValueError(f"every coalition can be listed for 1 to {MAX_EXACT_CLIENTS} clients: {n}")
    members = np.zeros((1 << n, n), dtype=bool)
    for client in range(n):
        known = 1 << client
        members[known : 2 * known] = members[:known]
        members[known : 2 * known, client] = True
    return members


def count_clients(utilities: NDArray[np.float64]) -> int:
    """The n of an array whose last axis has 2^n entries."""
    length = utilities.shape[-1] if utilities.ndim else 1
    if length < 2 or length.bit_count() != 1:
        raise ValueError(f"a game has 2^n utilities, a power of two from 2 up, not {length}")
    return length.bit_length() - 1

"""Random coalitions, drawn size by size."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

Members = NDArray[np.bool_]


def stratified_sample(n: int, count: int, seed: int) -> Members:
    """Up to `count` distinct coalitions, neither empty nor full. A larger count only appends.

    All single clients and all coalitions of n − 1 come first.
    """
    alone = np.eye(n, dtype=bool)
    sizes = _sizes(n, count - 2 * n)
    rest = np.empty((len(sizes), n), dtype=bool)
    for size, wanted in zip(*np.unique(sizes, return_counts=True), strict=True):
        rest[sizes == size] = _of_size(n, int(size), int(wanted), seed)
    edges = [alone, ~alone][: n - 1]  # with two clients they are the same, and with one, neither
    return np.concatenate([*edges, rest])[:count]


def distinct_rows(members: Members) -> NDArray[np.intp]:
    """Where each coalition first occurs, in order."""
    packed = np.ascontiguousarray(np.packbits(members, axis=1))
    return np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])


def by_mask(members: Members) -> NDArray[np.intp]:
    """One row for each distinct coalition, in the order of their bit masks."""
    rows = distinct_rows(members)
    return rows[np.lexsort(members[rows].T)]


@cache
def share_of_each_size(n: int) -> NDArray[np.float64]:
    """By size from 0 to n, the part of all coalitions of that size that one of them is."""
    return np.array([1 / math.comb(n, size) for size in range(n + 1)])


def uniform(shape: tuple[int, ...], *seed: int) -> NDArray[np.float64]:
    """From raw bits, the one stream that NumPy keeps the same in every release."""
    return np.random.PCG64(seed).random_raw(math.prod(shape)).reshape(shape) / 2.0**64


def _sizes(n: int, count: int) -> NDArray[np.intp]:
    """Each size from 2 to n − 2 recurs at its own steady rate until it has no coalition left."""
    sizes = np.arange(2, n - 1)
    if count <= 0 or not len(sizes):
        return np.empty(0, dtype=np.intp)
    # Small coalitions' utilities differ most. The second term keeps watch on all other sizes.
    rates = 1 / sizes + 0.5 / np.sqrt(sizes * (n - sizes))
    phases = sizes * (math.sqrt(5) - 1) / 2 % 1
    limits = np.array([min(math.comb(n, size), count) for size in sizes.tolist()])
    horizon = count / rates.sum()
    while (taken := np.clip(np.ceil(horizon * rates - phases), 0, limits).astype(int)).sum() < min(
        count, limits.sum()
    ):
        horizon *= 2
    times = np.concatenate(
        [(np.arange(k) + phase) / rate for k, phase, rate in zip(taken, phases, rates, strict=True)]
    )
    return np.repeat(sizes, taken)[np.argsort(times, kind="stable")[:count]]


def _of_size(n: int, size: int, count: int, seed: int) -> Members:
    """Each shuffle of the clients is cut into several coalitions, so all are drawn about evenly."""
    few = min(size, n - size)
    cuts = n // few
    shuffles = -(-count // cuts)
    while True:
        order = np.argsort(uniform((shuffles, n), seed, size), axis=1)
        members = np.zeros((shuffles * cuts, n), dtype=bool)
        np.put_along_axis(members, order[:, : cuts * few].reshape(-1, few), values=True, axis=1)
        if len(first := distinct_rows(members)) >= count:
            return members[first[:count]] ^ (few != size)
        shuffles *= 2

"""The semi-tensor product (STP), and the Shapley matrices K and F of a game in that form.

Coalitions are in structure order here: everyone first, nobody last, the first client as the most
significant digit. Everywhere else they are by bit mask.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .coalitions import count_clients

Floats = NDArray[np.float64]


def semi_tensor_product(first: ArrayLike, *others: ArrayLike) -> Floats:
    """first ⋉ others[0] ⋉ others[1] ⋉ …, for matrices of any shape. A vector is a column."""
    left = _as_matrix(first)
    for right in map(_as_matrix, others):
        columns, rows = left.shape[1], right.shape[0]
        common = math.lcm(columns, rows)
        left = np.kron(left, np.eye(common // columns)) @ np.kron(right, np.eye(common // rows))
    return np.asarray(left, dtype=np.float64)


def swap_matrix(m: int, n: int) -> Floats:
    """W[m, n], for which W ⋉ x ⋉ y = y ⋉ x when the columns x and y have m and n entries."""
    if m < 1 or n < 1:
        raise ValueError(f"a swap matrix needs two positive sizes, not {m} and {n}")
    return np.eye(m * n)[np.arange(m * n).reshape(m, n).T.ravel()]


def structure_matrix(utilities: ArrayLike) -> Floats:
    """M (1, 2^n), with v(S) = M ⋉ x_1 ⋉ … ⋉ x_n, from utilities by bit mask.

    x_i is (1, 0) for a member and (0, 1) otherwise. Several games (..., 2^n) give a row each.
    """
    games = np.asarray(utilities, dtype=np.float64)
    masks = _column_masks(count_clients(games))
    return np.take(np.atleast_2d(games), masks, axis=-1)


def size_weights(n: int, discount: float) -> tuple[Floats, Floats]:
    """By size s from 0 to n, a coalition's weight for a member, p(s − 1), and for others, p(s)."""
    if n < 1:
        raise ValueError(f"a game needs at least one client, not {n}")
    if not 0 <= discount <= 1:
        raise ValueError(f"the discount must be from 0 to 1, not {discount}")
    p = [float(discount) ** (n - size - 1) / (n * math.comb(n - 1, size)) for size in range(n)]
    return np.array([0.0, *p]), np.array([*p, 0.0])


def shapley_matrices(n: int, discount: float = 1.0) -> tuple[Floats, Floats]:
    """K and F, each (2^n, n). The value of the game M is M·K − discount · M·F."""
    inside, outside = _column_weights(n, discount)
    members = (_column_masks(n)[:, None] >> np.arange(n)) & 1
    return inside[:, None] * members, outside[:, None] * (1 - members)


def shapley_products(structure: Floats, discount: float) -> tuple[Floats, Floats]:
    """M·K and M·F for each row M of `structure`, in O(2^n) steps and without K or F.

    Column i of K is a weight for each coalition times 1 ⊗ … ⊗ (1, 0)ᵀ ⊗ … ⊗ 1, where 1 is (1, 1)ᵀ;
    F has (0, 1)ᵀ in that place. A row ⋉ (1, 0)ᵀ is its first half, ⋉ (0, 1)ᵀ its second and
    ⋉ (1, 1)ᵀ their sum, so each client halves the row that the next one works on.
    """
    n = count_clients(structure)
    inside, outside = _column_weights(n, discount)
    with_k, with_f = structure * inside, structure * outside
    times_k, times_f = np.empty((2, *structure.shape[:-1], n))
    for client in range(n):
        half = 1 << (n - client - 1)
        times_k[..., client] = with_k[..., :half].sum(axis=-1)
        times_f[..., client] = with_f[..., half:].sum(axis=-1)
        with_k = with_k[..., :half] + with_k[..., half:]
        with_f = with_f[..., :half] + with_f[..., half:]
    return times_k, times_f


def _as_matrix(factor: ArrayLike) -> Floats:
    matrix = np.asarray(factor, dtype=np.float64)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ValueError(f"a factor must be a vector or a matrix with entries, not {matrix.shape}")
    return matrix.reshape(len(matrix), -1)


def _column_masks(n: int) -> NDArray[np.intp]:
    """The bit mask of the coalition in each column of a structure matrix."""
    masks = np.zeros(1, dtype=np.intp)
    for client in reversed(range(n)):
        masks = np.concatenate([masks | (1 << client), masks])
    return masks


def _column_weights(n: int, discount: float) -> tuple[Floats, Floats]:
    """`size_weights` for the coalition in each column of a structure matrix."""
    inside, outside = size_weights(n, discount)
    sizes = np.bitwise_count(np.arange(1 << n))[::-1].astype(np.intp)
    return inside[sizes], outside[sizes]

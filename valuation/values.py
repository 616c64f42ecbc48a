"""IntFedSV of an interval game, and the discounted Shapley value of point games."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .coalitions import all_coalitions, count_clients
from .stp import Floats, shapley_products, size_weights, structure_matrix


@dataclass(frozen=True)
class IntervalValue:
    """The interval of each client."""

    lower: Floats
    upper: Floats

    @property
    def midpoint(self) -> Floats:
        return (self.lower + self.upper) / 2


def interval_shapley(lower: ArrayLike, upper: ArrayLike, discount: float = 1.0) -> IntervalValue:
    """IntFedSV, from each coalition's least and greatest utility: 2^n of each, by bit mask.

    The empty coalition is worth 0 by definition, whatever entry 0 holds.
    """
    lower, upper = np.asarray(lower, dtype=np.float64), np.asarray(upper, dtype=np.float64)
    if lower.ndim != 1 or lower.shape != upper.shape:
        raise ValueError(
            f"lower and upper must be flat and equally long, not {lower.shape} and {upper.shape}"
        )
    count_clients(lower)
    game = np.stack([lower, upper])
    game[:, 0] = 0
    _require_finite(game)
    if (crossed := game[0] > game[1]).any():
        mask = crossed.argmax()
        raise ValueError(f"lower exceeds upper for coalition {mask}: {lower[mask]} > {upper[mask]}")
    (lower_k, upper_k), (lower_f, upper_f) = shapley_products(structure_matrix(game), discount)
    return IntervalValue(lower_k - discount * upper_f, upper_k - discount * lower_f)


def shapley(utilities: ArrayLike, discount: float = 1.0) -> Floats:
    """The values (..., n) of point games (..., 2^n), by bit mask. Entry 0 counts as given."""
    games = np.asarray(utilities, dtype=np.float64)
    n = count_clients(games)
    _require_finite(games)
    times_k, times_f = shapley_products(structure_matrix(games), discount)
    return (times_k - discount * times_f).reshape(*games.shape[:-1], n)


def shapley_coefficients(n: int) -> Floats:
    """The matrix (n, 2^n), by bit mask, for which `shapley(u)` is `coefficients @ u`."""
    members = all_coalitions(n).T
    inside, outside = size_weights(n, 1.0)
    sizes = members.sum(axis=0)
    return np.where(members, inside[sizes], -outside[sizes])


def _require_finite(games: Floats) -> None:
    if not (finite := np.isfinite(games)).all():
        where = tuple(np.argwhere(~finite)[0])
        raise ValueError(f"utilities must be finite, but coalition {where[-1]} has {games[where]}")

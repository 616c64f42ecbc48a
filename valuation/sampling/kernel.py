"""How alike two coalitions' utilities are expected to be: the covariance of a Gaussian process.

A coalition's model is the mean of its members' models under its mixing weights, so utility is
mostly a smooth function of those. The other parts let the process learn that a game is not.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..stp import Floats
from .strata import Members

PARTS = ("size", "mass", "linear", "curved", "additive", "local")
NOISES = ("even", "remote")
_BLOCK = 128  # rows computed at once, so that they stay in cache
_LIGHTEST = 1e-6  # of the heaviest client: one of weight 0 still needs a place when it is alone


@dataclass(frozen=True)
class Points:
    """Coalitions as the process sees them. Each client's axis has its own lengthscale."""

    sizes: NDArray[np.intp]
    mass: Floats  # the logarithm of its total weight
    mixing: Floats  # its mixing weights, less the full coalition's
    remoteness: Floats  # their sum of squares
    members: Floats
    contrast: Floats  # its members against the others, at a length of about 1
    # `members` is `length` times the contrast, plus `tilt` on every axis.
    length: Floats
    tilt: Floats
    lean: Floats  # what another coalition's tilt is multiplied by, in the product of their members

    @classmethod
    def of(
        cls, members: Members, weights: Floats, inverse_lengthscale: Floats | float = 1.0
    ) -> Self:
        n, sizes = len(weights), members.sum(axis=1)
        shares = np.maximum(weights / weights.max(), _LIGHTEST)
        shares /= shares.sum()
        mass = members @ shares
        length = np.sqrt(np.maximum(sizes * (n - sizes), 1) / n)
        axes = np.broadcast_to(inverse_lengthscale, n)
        mixing = (members / mass[:, None] - 1) * (shares * axes)
        signs = (members - 0.5) * (2 * axes / np.sqrt(n))
        contrast = (members - sizes[:, None] / n) / length[:, None] * axes
        length, tilt = length * 2 / np.sqrt(n), (2 * sizes / n - 1) / np.sqrt(n)
        lean = length * (contrast @ axes) + tilt * (axes @ axes) / 2
        remoteness = np.einsum("kn,kn->k", mixing, mixing)
        return cls(sizes, np.log(mass), mixing, remoteness, signs, contrast, length, tilt, lean)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))

    @property
    def noises(self) -> Floats:
        """(NOISES, k): the shapes of the variance that a coalition shares with no other."""
        return np.array([np.ones(len(self)), self.remoteness])


def parts(first: Points, second: Points) -> list[Floats]:
    """The covariance of each of PARTS, at unit strength."""
    linear = first.mixing @ second.mixing.T
    contrasts = first.contrast @ second.contrast.T
    trend, neighbours = (
        table[first.sizes].take(second.sizes, axis=1) for table in by_size(first.mixing.shape[1])
    )
    return [
        trend,
        1 / (1 + (first.mass[:, None] - second.mass) ** 2 / 2),
        linear,
        np.exp(-distances(first, second, linear)),
        _additive(first, second, contrasts),
        contrasts * neighbours,
    ]


def _additive(first: Points, second: Points, contrasts: Floats) -> Floats:
    """The product of the members. Taken from that of the contrasts, it costs next to nothing."""
    if first is second:  # `fit_process` magnifies any other rounding, and stored runs must verify
        return first.members @ first.members.T
    product = np.outer(first.length, second.length)
    product *= contrasts
    product += np.array([first.lean, first.tilt]).T @ np.array([second.tilt, second.lean])
    return product


def distances(first: Points, second: Points, linear: Floats) -> Floats:
    squares = first.remoteness[:, None] + second.remoteness - 2 * linear
    # The floor hides rounding, which the root would magnify between a coalition and itself.
    np.maximum(squares, 1e-12, out=squares)
    return np.sqrt(squares, out=squares)


def covariance(first: Points, second: Points, strengths: Floats) -> Floats:
    total = np.zeros((len(first), len(second)))
    for part, strength in zip(parts(first, second), strengths, strict=True):
        part *= strength
        total += part
    return total


def blocks(rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK)]


@cache
def by_size(n: int) -> tuple[Floats, Floats]:
    """Between sizes: the covariance of the general level, and that of one client's effect."""
    sizes = np.maximum(np.arange(n + 1), 1)
    levels, odds = np.log(sizes), np.log(sizes / np.maximum(n - sizes, 0.5))
    return 1 + np.exp(-((levels[:, None] - levels) ** 2) / 2), np.exp(-abs(odds[:, None] - odds))

"""Values as weighted sums over a sample of coalitions.

With Cov_s the covariance over all coalitions of size s, and x_i = 1 where client i is a member,

    value_i = v(N) / n + Σ_s λ^(n−s) · n / (s (n−s)) · Cov_s(x_i, v),    0 < s < n.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from ..stp import Floats
from .gaussian_process import inverted
from .strata import Members, share_of_each_size, stratified_sample

FINE, COARSE = 1 << 14, 1 << 12  # how many coalitions a quadrature sums
_SEED = 2**64  # no run has it, so these coalitions are independent of those evaluated


class Strata:
    """Distinct coalitions, neither empty nor full, that stand for all others of their sizes.

    They do not stand for those `beside` them.
    """

    def __init__(self, members: Members, beside: Strata | None = None) -> None:
        self.members = members
        self.n = members.shape[1]
        self.sizes = members.sum(axis=1)
        self.counts = np.bincount(self.sizes, minlength=self.n + 1)[self.sizes]
        self.share = share_of_each_size(self.n)[self.sizes]
        taken = np.bincount(beside.sizes, minlength=self.n)[self.sizes] if beside else 0
        self._stands_for = 1 - taken * self.share
        # Of those that it stands for, the part that is not here.
        self.unseen = np.maximum(1 - self.counts * self.share / self._stands_for, 0)
        self._is_whole = self.unseen < 1e-9

    def own_weights(self, discount: float) -> Floats:
        """(n, k): each coalition's exact weight in each client's value."""
        return (self.members.T - self.sizes / self.n) * (self.slope(discount) * self.share)

    def sample_weights(self, discount: float) -> Floats:
        """(n, k): its weight where it also stands for those left out. It is unbiased."""
        return self.contrasts.T * self._sample_slope(discount)

    def sampling_variance(self, games: Floats, discount: float) -> Floats:
        """(n, games): at most that of `sample_weights @ games`, were the sample drawn at random."""
        scale = self._sample_slope(discount) ** 2 * self.unseen
        return self.contrasts.T**2 @ (scale[:, None] * games**2)

    def slope(self, discount: float) -> Floats:
        others = self.n - self.sizes
        return float(discount) ** others * self.n / (self.sizes * others)

    def centred(self, columns: np.ndarray) -> Floats:
        """Each row less the mean of the rows of its size."""
        centred = columns.astype(np.float64)
        for size in np.unique(self.sizes):
            rows = np.flatnonzero(self.sizes == size)
            centred[rows] -= columns[rows].mean(axis=0)
        return centred

    @cached_property
    def contrasts(self) -> Floats:
        """(k, n): the members, less the mean of their size: the true one where none is unseen."""
        contrasts, whole = self.centred(self.members), self._is_whole
        contrasts[whole] = self.members[whole] - self.sizes[whole, None] / self.n
        return contrasts

    def _sample_slope(self, discount: float) -> Floats:
        unbiased = (self._stands_for - self.share) / np.maximum(self.counts - 1, 1)
        return self.slope(discount) * np.where(self._is_whole, self.share, unbiased)

    def half_width_weights(self, weights: Floats, mass: Floats, discount: float) -> Floats:
        """From weights in a value, those of the utility's half-width in the interval's.

        There a client's coalitions count as in its value, and the others with the opposite sign.
        `mass` is the part of its size that each coalition stands for.
        """
        others = self.n - self.sizes
        level = 2 * float(discount) ** others * mass
        return (weights * (others - self.sizes) + level) / self.n


class Quadrature(Strata):
    """Sums a known game over all coalitions. It is exact if it holds them all."""

    @cached_property
    def weights(self) -> Callable[[float], Floats]:
        """At a discount. One estimate asks for them several times."""
        return lru_cache(2)(self._weights)

    def _weights(self, discount: float) -> Floats:
        """Sample weights, corrected so that sums and means of clients' effects come out exactly."""
        weights = self.sample_weights(discount)
        if self.is_complete:
            return weights
        n, sizes = self.n, np.arange(1, self.n)
        powers = float(discount) ** (n - sizes) / (n - 1)
        exact = powers.sum() / n, (powers / sizes).sum()
        slopes = self._sample_slope(discount)
        missed = [
            total * (np.eye(n) - 1 / n) - self._gram(slopes * scale)
            for total, scale in zip(exact, self._scales, strict=True)
        ]
        for part, scale in zip(self._solve(missed), self._scales, strict=True):
            correction = self.contrasts @ part
            correction *= (scale * self._importance)[:, None]
            weights += correction.T
        return weights

    def variance(self, weights: Floats, games: Floats) -> Floats:
        """(n, games): how far `weights @ games` may be from the sum over all coalitions."""
        if self.is_complete:
            return np.zeros((self.n, games.shape[1]))
        scales = self._scales[:, :, None]
        effects = self._solve(self.contrasts.T @ (scales * self._importance[:, None] * games))
        rest = self.centred(games) - (scales * (self.contrasts @ effects)).sum(axis=0)
        return weights**2 @ (self.unseen[:, None] * rest**2)

    @property
    def is_complete(self) -> bool:
        return len(self.members) == 2**self.n - 2

    @cached_property
    def _scales(self) -> Floats:
        """(2, k): from a coalition's contrasts, each client's effect on a sum and on a mean."""
        return np.array([np.full(len(self.sizes), 1 / self.n), 1 / self.sizes])

    @cached_property
    def _importance(self) -> Floats:
        """Of each coalition in a game's least-squares fit to those effects."""
        return self.sizes * np.maximum(self.unseen, 1e-3)

    def _solve(self, sides: ArrayLike) -> Floats:
        """(2, n, columns), as `sides` is: the solutions of that fit's normal equations."""
        return (self._inverse @ np.reshape(sides, (2 * self.n, -1))).reshape(2, self.n, -1)

    @cached_property
    def _inverse(self) -> Floats:
        of_sum, of_mean = self._scales
        sums, mixed, means = (
            self._gram(self._importance * scale)
            for scale in (of_sum**2, of_sum * of_mean, of_mean**2)
        )
        # The same effect for all clients is no contrast. It is left at zero, but must not be free.
        sums, means = (gram + gram.diagonal().mean() / self.n for gram in (sums, means))
        return inverted(np.block([[sums, mixed], [mixed, means]]))[0]

    def _gram(self, weights: Floats) -> Floats:
        scaled = self.contrasts * np.sqrt(weights)[:, None]
        return scaled.T @ scaled  # NumPy sees the symmetry, and does half the work


@lru_cache(maxsize=4)
def quadrature(n: int, points: int) -> Quadrature:
    return Quadrature(stratified_sample(n, max(points, 8 * n), _SEED))

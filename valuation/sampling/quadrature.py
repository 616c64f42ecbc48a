"""Values as weighted sums over a sample of coalitions.

With Cov_s the covariance over all coalitions of size s, and x_i = 1 where client i is a member,

    value_i = v(N) / n + Σ_s λ^(n−s) · n / (s (n−s)) · Cov_s(x_i, v),    0 < s < n.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from ..stp import Floats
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

    def own_weights(self, discount: float) -> Floats:
        """(n, k): each coalition's exact weight in each client's value."""
        return (self.members.T - self.sizes / self.n) * self.slope(discount) * self.share

    def sample_weights(self, discount: float) -> Floats:
        """(n, k): its weight where it also stands for those left out. It is unbiased."""
        unbiased = (self._stands_for - self.share) / np.maximum(self.counts - 1, 1)
        sampled = self.centred(self.members).T * (self.slope(discount) * unbiased)
        return np.where(self.unseen < 1e-9, self.own_weights(discount), sampled)

    def sampling_variance(self, games: Floats, discount: float) -> Floats:
        """(n, games): at most that of `sample_weights @ games`, were the sample drawn at random."""
        return (self.sample_weights(discount) ** 2 * self.unseen) @ games**2

    def slope(self, discount: float) -> Floats:
        others = self.n - self.sizes
        return float(discount) ** others * self.n / (self.sizes * others)

    def centred(self, columns: np.ndarray) -> Floats:
        """Each row less the mean of the rows of its size."""
        centred = columns.astype(np.float64)
        for size in np.unique(self.sizes):
            centred[self.sizes == size] -= columns[self.sizes == size].mean(axis=0)
        return centred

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
        exact = np.kron([powers.sum() / n, (powers / sizes).sum()], np.eye(n) - 1 / n)
        effects, regression = self._effects
        return weights + (exact - weights @ effects) @ regression

    def variance(self, weights: Floats, games: Floats) -> Floats:
        """(n, games): how far `weights @ games` may be from the sum over all coalitions."""
        if self.is_complete:
            return np.zeros((self.n, games.shape[1]))
        effects, regression = self._effects
        rest = self.centred(games) - effects @ (regression @ games)
        return weights**2 @ (self.unseen[:, None] * rest**2)

    @property
    def is_complete(self) -> bool:
        return len(self.members) == 2**self.n - 2

    @cached_property
    def _effects(self) -> tuple[Floats, Floats]:
        """Each client's effect on a sum and on a mean, and a game's least-squares fit to them."""
        centred = self.centred(self.members)
        effects = np.hstack([centred / self.n, centred / self.sizes[:, None]])
        weighted = effects.T * (self.sizes * np.maximum(self.unseen, 1e-3))
        return effects, np.linalg.pinv(weighted @ effects, 1e-10, hermitian=True) @ weighted


@lru_cache(maxsize=4)
def quadrature(n: int, points: int) -> Quadrature:
    return Quadrature(stratified_sample(n, max(points, 8 * n), _SEED))

"""The numbers that follow from a table of utilities alone."""

from dataclasses import dataclass

import numpy as np

from ...valuation import estimate_rounds, interval_shapley, shapley


@dataclass(frozen=True)
class Values:
    """One entry a player. Those by round have a row for each valued round."""

    lower: np.ndarray
    upper: np.ndarray
    by_round: np.ndarray
    gains: np.ndarray | None  # by round; None where the starting models' utilities are unknown
    error: np.ndarray | None = None  # of each midpoint, where it is an estimate
    gain_error: np.ndarray | None = None  # of each summed gain, where coalitions were sampled

    @property
    def midpoint(self) -> np.ndarray:
        return (self.lower + self.upper) / 2


def values_of(
    members: np.ndarray, utilities: np.ndarray, discount: float, weights: np.ndarray | None = None
) -> Values:
    """`utilities` has a row for each valued round, and a column for each row of `members`.

    From fewer than all coalitions, the values are estimates. The players' `weights` in each round
    make them closer.
    """
    players = members.shape[1]
    if utilities.size == 0 or players == 0:
        nothing = np.zeros((len(utilities), players))
        return Values(np.zeros(players), np.zeros(players), nothing, nothing)
    if len(members) < 2**players:
        weights = np.ones((len(utilities), players)) if weights is None else weights
        return _estimated(members, utilities, discount, weights)
    from_zero = utilities.copy()
    from_zero[:, 0] = 0
    interval = interval_shapley(from_zero.min(axis=0), from_zero.max(axis=0), discount)
    gains = None if np.isnan(utilities[:, 0]).any() else shapley(utilities)
    return Values(interval.lower, interval.upper, shapley(from_zero, discount), gains)


def _estimated(
    members: np.ndarray, utilities: np.ndarray, discount: float, weights: np.ndarray
) -> Values:
    found = estimate_rounds(members, utilities, weights, discount)
    gains = None if np.isnan(utilities[:, 0]).any() else found.gains
    return Values(found.lower, found.upper, found.by_round, gains, found.error, found.gain_error)

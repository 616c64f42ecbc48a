"""The numbers that follow from a table of utilities alone."""

from dataclasses import dataclass

import numpy as np

from ...valuation import interval_shapley, shapley


@dataclass(frozen=True)
class Values:
    """One entry a player. Those by round have a row for each valued round."""

    lower: np.ndarray
    upper: np.ndarray
    by_round: np.ndarray
    gains: np.ndarray | None  # by round; None where the starting models' utilities are unknown
    error: np.ndarray | None = None  # of each midpoint, where it is an estimate

    @property
    def midpoint(self) -> np.ndarray:
        return (self.lower + self.upper) / 2


def values_of(members: np.ndarray, utilities: np.ndarray, discount: float) -> Values:
    """`utilities` has a row for each valued round, and a column for each row of `members`."""
    players = members.shape[1]
    if utilities.size == 0 or players == 0:
        nothing = np.zeros((len(utilities), players))
        return Values(np.zeros(players), np.zeros(players), nothing, nothing)
    from_zero = utilities.copy()
    from_zero[:, 0] = 0
    interval = interval_shapley(from_zero.min(axis=0), from_zero.max(axis=0), discount)
    gains = None if np.isnan(utilities[:, 0]).any() else shapley(utilities)
    return Values(interval.lower, interval.upper, shapley(from_zero, discount), gains)

"""The one path from a table of utilities to each player's values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...valuation import RoundsFit, interval_shapley, shapley, valued_rounds
from .remembering import remembering
from .utility_tables import IntervalTable, RoundTable

_fit_rounds = remembering(RoundsFit)


@dataclass(frozen=True)
class Values:
    """One entry a player. Those by round have a row for each valued round."""

    lower: np.ndarray
    upper: np.ndarray
    by_round: np.ndarray
    gains: np.ndarray | None  # by round; None where the starting models' utilities are unknown
    best: np.ndarray  # the classical values of the game of each coalition's best round
    error: np.ndarray | None = None  # of each midpoint, where it is an estimate
    gain_error: np.ndarray | None = None  # of each summed gain, where coalitions were sampled

    @property
    def midpoint(self) -> np.ndarray:
        return (self.lower + self.upper) / 2

    @classmethod
    def zero(cls, rounds: int, players: int) -> Values:
        each, by_round = np.zeros(players), np.zeros((rounds, players))
        return cls(each, each, by_round, by_round, each)


@dataclass(frozen=True)
class ValuedTable:
    """The rounds of a table that are valued. Where they are a sample, it is fitted only once."""

    table: RoundTable
    initial: float = 0.0  # the utility before any round; 0 if that is unknown, or nothing is valued
    pending: tuple[int, ...] = ()  # rounds that are to be valued, but lack their coalitions
    fallback: bool = False  # none passed the threshold, so the round that moved most stands in

    @cached_property
    def values(self) -> Callable[[float], Values]:
        """At a discount. The last few are remembered, since a sample's take long."""
        return lru_cache(8)(self._values)

    def _values(self, discount: float) -> Values:
        members, utilities = self.table.members, self.table.utilities
        if utilities.size == 0 or not self.table.clients:
            return Values.zero(len(utilities), len(self.table.clients))
        has_starts = not np.isnan(utilities[:, 0]).any()
        if len(members) < 2 ** len(self.table.clients):
            found = self._fit.at(discount)
            return Values(
                *(found.lower, found.upper, found.by_round, found.gains if has_starts else None),
                *(found.best, found.error, found.gain_error),
            )
        from_zero = utilities.copy()
        from_zero[:, 0] = 0
        best = from_zero.max(axis=0)
        interval = interval_shapley(from_zero.min(axis=0), best, discount)
        by_round, gains = shapley(from_zero, discount), shapley(utilities) if has_starts else None
        return Values(interval.lower, interval.upper, by_round, gains, shapley(best))

    def among(self, kept: np.ndarray) -> ValuedTable:
        """The game of these players alone, which a table holds unless it is a sample."""
        return ValuedTable(self.table.among(kept), self.initial)

    @cached_property
    def _fit(self) -> RoundsFit:
        table = self.table
        even = np.ones((len(table.rounds), len(table.clients)))
        weights = even if table.weights is None else table.weights
        return _fit_rounds(table.members, table.utilities, weights)


def rows_to_value(changes: np.ndarray, threshold: float, *, final: bool) -> tuple[list[int], bool]:
    """The rows, and whether they are a fallback. There is none while more rounds may come."""
    found = valued_rounds(changes, threshold)
    return ([], False) if found.fallback and not final else (found.indices, found.fallback)


def value_table(
    table: RoundTable | IntervalTable, threshold: float, *, final: bool = True
) -> ValuedTable:
    if isinstance(table, IntervalTable):
        return ValuedTable(table.as_rounds())
    changes = table.utilities[:, -1] - table.starts
    rows, fallback = rows_to_value(changes, threshold, final=final and bool(table.clients))
    lacking = np.isnan(table.utilities[:, 1:].sum(axis=1))
    valued = table.only([row for row in rows if not lacking[row]])
    initial = float(table.starts[0]) if valued.rounds else 0.0
    pending = tuple(table.rounds[row] for row in rows if lacking[row])
    return ValuedTable(valued, initial, pending, fallback)


def gains_of(table: RoundTable) -> np.ndarray | None:
    """Each player's gain in every round of the table, whether it passes a threshold or not."""
    return ValuedTable(table).values(1.0).gains

"""A game as a table of utilities, whether it came from a ledger or from a file."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ...valuation import all_coalitions


@dataclass(frozen=True)
class RoundTable:
    """The utilities (rounds, k) of the coalitions `members` (k, n); NaN where not evaluated.

    A table that was read has its coalitions in the order of their bit masks, the empty one first
    and the full one last. They are all 2^n, unless they are a sample or no round lists more than
    those two.
    """

    clients: tuple[str, ...]
    rounds: tuple[int, ...]
    members: NDArray[np.bool_]
    utilities: NDArray[np.float64]
    weights: NDArray[np.float64] | None = None  # (rounds, n), which a file does not hold

    @property
    def starts(self) -> NDArray[np.float64]:
        """Without (none) rows, a round starts where the last one ended, and the first from 0."""
        start, full = self.utilities[:, 0], self.utilities[:, -1]
        return np.where(np.isnan(start), np.append(0, full)[:-1], start)

    def only(self, rows: list[int]) -> RoundTable:
        weights = None if self.weights is None else self.weights[rows]
        rounds = tuple(self.rounds[row] for row in rows)
        return RoundTable(self.clients, rounds, self.members, self.utilities[rows], weights)

    def null_players(self) -> NDArray[np.bool_]:
        """Who took part in some round, and never changed the utility of a coalition by joining."""
        n, sizes, utilities = len(self.clients), self.members.sum(axis=1), self.utilities
        if not self.rounds or n < 2:
            return np.zeros(n, dtype=bool)
        if len(self.members) == 2**n:
            pairs = (utilities.reshape(len(utilities), -1, 2, 1 << i) for i in range(n))
            changes = np.array([np.nansum(abs(np.diff(pair, axis=2))) for pair in pairs])
        else:  # a sample has each client alone, and each as the last to join
            first = np.nansum(abs(utilities[:, sizes == 1] - utilities[:, :1]), axis=0)
            last = abs(utilities[:, sizes == n - 1] - utilities[:, -1:]).sum(axis=0)
            changes = first @ self.members[sizes == 1] + last @ ~self.members[sizes == n - 1]
        return (changes == 0) & (self.weights is None or self.weights.any(axis=0))

    def among(self, kept: NDArray[np.bool_]) -> RoundTable:
        columns = ~self.members[:, ~kept].any(axis=1)
        clients, members = tuple(compress(self.clients, kept)), self.members[columns][:, kept]
        weights = None if self.weights is None else self.weights[:, kept]
        return RoundTable(clients, self.rounds, members, self.utilities[:, columns], weights)


@dataclass(frozen=True)
class IntervalTable:
    """Each coalition's least and greatest utility, by bit mask. Entry 0 is 0."""

    clients: tuple[str, ...]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]

    def as_rounds(self) -> RoundTable:
        """Two rounds that give these intervals, and whose starts are unknown."""
        utilities = np.stack([self.lower, self.upper])
        utilities[:, 0] = np.nan
        return RoundTable(self.clients, (1, 2), all_coalitions(len(self.clients)), utilities)

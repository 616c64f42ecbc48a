"""A run's utilities, as a valuation method sees them: on request, and at a price."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..coalitions import count_clients
from ..stp import Floats

Masks = NDArray[np.int64]


@dataclass(frozen=True)
class Oracle:
    """`utility(round, masks)` gives those coalitions' utilities. Rounds count from 0."""

    clients: int
    rounds: int
    utility: Callable[[int, Masks], ArrayLike]

    @classmethod
    def of_table(cls, utilities: Floats) -> Oracle:
        """From an array (rounds, 2^n), by bit mask."""
        clients = count_clients(utilities)
        return cls(clients, len(utilities), lambda round_, masks: utilities[round_, masks])


@dataclass(frozen=True)
class MethodResult:
    """One value a client, and for each round the coalitions that it took to get them."""

    values: Floats
    asked: tuple[Masks, ...]


class Enquiry:
    """One method's use of an oracle, which is asked for nothing twice."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._known = np.full((oracle.rounds, 1 << oracle.clients), np.nan)
        self.everyone = (1 << oracle.clients) - 1

    def utilities(self, round_: int, masks: ArrayLike) -> Floats:
        masks, known = np.asarray(masks, dtype=np.int64), self._known[round_]
        if len(new := np.unique(masks[np.isnan(known[masks])])):
            known[new] = self._oracle.utility(round_, new)
            if not np.isfinite(known[new]).all():
                raise ValueError(f"utilities must be finite, but some of round {round_} are not")
        return known[masks]

    def whole_round(self, round_: int) -> Floats:
        return self.utilities(round_, np.arange(self.everyone + 1))

    def change(self, round_: int) -> float:
        nobody, everyone = self.utilities(round_, [0, self.everyone])
        return float(everyone - nobody)

    def result(self, values: Floats) -> MethodResult:
        return MethodResult(values, tuple(np.flatnonzero(~np.isnan(row)) for row in self._known))

"""A run's measures as tables with a row for each round and a column for each client."""

from functools import cached_property

import numpy as np

from ..ledger import RunRecord
from ..ledger.measures import MEASURES, PROBE, Probes, blank, from_stored, solo_step, to_stored


class Observations:
    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.column = {name: index for index, name in enumerate(run.names)}
        shape = len(run.rounds), len(self.column)
        self.asked = np.zeros(shape, dtype=bool)
        self.weights = np.zeros(shape, dtype=np.int64)
        stored = to_stored(blank(*shape))
        probes = np.full((*shape, len(Probes._fields)), np.nan, dtype=np.float32)
        for row, record in enumerate(run.rounds):
            for update in record.updates:
                place = row, self.column[update.client]
                self.asked[place], self.weights[place] = True, update.weight
                if update.arrays and MEASURES in update.arrays:
                    stored[place] = update.arrays[MEASURES]
                if update.arrays and PROBE in update.arrays:
                    probes[place] = update.arrays[PROBE]
        self.probes = Probes(*np.moveaxis(probes, 2, 0))
        self.measures = from_stored(stored)
        self.accepted = self.weights > 0

    @cached_property
    def private(self) -> np.ndarray:
        """Where the length of an update bears out the privacy noise that was declared for it."""
        return self.measures["declared_noise"] > 0

    @cached_property
    def solo_steps(self) -> np.ndarray:
        """Each client's usual step when it trained alone, or NaN."""
        stored = {name: a for solo in self.run.solos.values() for name, a in solo.arrays.items()}
        return np.array([stored.get(solo_step(name), np.nan) for name in self.column], np.float32)

    @cached_property
    def missed_before_joining(self) -> np.ndarray:
        """How many rounds were trained before each client joined an open roster.

        That shows only where everyone on the roster, which grows at its end, is always asked.
        """
        federation = self.run.config.federation
        joined = self.asked.cumsum(axis=0) > 0
        skips_some = (joined[:, 1:] & ~joined[:, :-1]).any()
        if federation.clients == tuple(self.column) or federation.fraction < 1 or skips_some:
            return np.zeros(len(self.column), dtype=int)
        return (~joined).sum(axis=0)

    def twin(self, row: int, column: int) -> int:
        """The client whose update is nearest to this one's."""
        accepted = list(self.run.rounds[row].accepted)
        return self.column[accepted[int(self.measures["twin"]["which"][row, column])]]


def of_peers(table: np.ndarray) -> np.ndarray:
    """For each entry, the upper median of the others in its row that are not NaN, or NaN."""
    known = ~np.isnan(table)
    ordered = np.pad(np.sort(table, axis=1), [(0, 0), (0, 1)], constant_values=np.nan)
    middle = (known.sum(axis=1, keepdims=True) - known) // 2
    below, above = (np.take_along_axis(ordered, middle + shift, axis=1) for shift in (0, 1))
    return np.where(table <= below, above, below)


def mean_of(table: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Each column's mean over the chosen entries that are not NaN, or NaN if there are none."""
    chosen = chosen & ~np.isnan(table)
    count = chosen.sum(axis=0)
    return np.where(chosen, table, 0).sum(axis=0) / np.where(count, count, np.nan)

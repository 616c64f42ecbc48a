"""A stored run as a game: its players, their coalitions, and each round's utilities."""

from functools import cached_property

import numpy as np

from ...valuation import all_coalitions, passes_threshold, valued_rounds
from ..ledger import RoundRecord, RunRecord
from ..ledger.records import coalition_keys
from .tables import RoundTable


class Game:
    """A player is an owner of clients, or a client on its own."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        owners = run.config.federation.owners
        owner_of = {client: owner for owner, clients in owners.items() for client in clients}
        self.holdings: dict[str, list[str]] = {}
        for client in run.names:
            self.holdings.setdefault(owner_of.get(client, client), []).append(client)
        delivered = {client for record in run.rounds for client in record.accepted}
        self.players = [name for name, held in self.holdings.items() if delivered & set(held)]
        self._keys: dict[frozenset[str], np.ndarray] = {}

    @cached_property
    def members(self) -> np.ndarray:
        """The coalitions of players that the values rest on, the empty first and the full last."""
        return all_coalitions(len(self.players))

    def keys(self, record: RoundRecord) -> np.ndarray:
        """Where the ledger keeps each coalition: under those of its clients who delivered."""
        accepted = frozenset(record.accepted)
        if accepted not in self._keys:
            clients = np.zeros((len(self.members), len(self.run.names)), dtype=bool)
            for column, player in enumerate(self.players):
                for client in accepted.intersection(self.holdings[player]):
                    clients[:, self.run.names.index(client)] = self.members[:, column]
            self._keys[accepted] = coalition_keys(clients)
        return self._keys[accepted]

    def scores(self, record: RoundRecord) -> np.ndarray:
        """Each coalition's score in this round, or NaN where it has not been evaluated."""
        keys = self.keys(record)
        scores = np.full(len(keys), np.nan)
        for evaluation in reversed(self.run.evaluations_by_round[record.number]):
            place = np.searchsorted(evaluation.coalitions, keys) % len(evaluation.coalitions)
            found = evaluation.coalitions[place] == keys
            scores[found] = evaluation.scores[place[found]]
        scores[keys == keys[-1]] = record.full_score
        scores[keys == b""] = record.start_score
        return scores

    def is_evaluated(self, record: RoundRecord) -> bool:
        return not np.isnan(self.scores(record)).any()

    def rounds_to_value(self, threshold: float) -> tuple[list[RoundRecord], bool]:
        """The valued rounds, and whether the one that moved most stands in because none passed."""
        run = self.run
        changes = [run.utility(r.full_score) - run.utility(r.start_score) for r in run.rounds]
        trained = len(run.rounds) >= run.config.federation.rounds
        if not self.players or not (
            trained or any(passes_threshold(c, threshold) for c in changes)
        ):
            return [], False
        valued = valued_rounds(changes, threshold)
        return [run.rounds[index] for index in valued.indices], valued.fallback

    @cached_property
    def table(self) -> RoundTable:
        scores = np.array([self.scores(record) for record in self.run.rounds])
        utilities = self.run.utility(scores.reshape(len(self.run.rounds), len(self.members)))
        numbers = tuple(record.number for record in self.run.rounds)
        return RoundTable(tuple(self.players), numbers, self.members, utilities)

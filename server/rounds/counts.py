"""The weight of each client: its number of examples, which only the roster can vouch for."""

import json
from collections.abc import Iterable, Mapping
from statistics import median

from ...common.errors import IntFedSVError
from ..ledger import ClientRecord

SUSPECT_FACTOR = 10


class Counts:
    def __init__(
        self, confirmed: Mapping[str, int], stored: Iterable[ClientRecord], *, trusted: bool
    ) -> None:
        self._confirmed = confirmed
        self._first = {client.name: client.examples for client in stored if client.examples}
        self._trusted = trusted

    def admit(self, declared: Mapping[str, int], *, before_training: bool) -> dict[str, str]:
        """Note first declarations, and give the reason for each that cannot be believed.

        Before training such a count stops the run: it may be true, and the operator can say so.
        """
        known = {**declared, **self._first, **self._confirmed}
        doubts = {}
        for client in sorted(declared.keys() - self._first.keys() - self._confirmed.keys()):
            others = [count for name, count in known.items() if name != client]
            if self._trusted or not others or known[client] <= SUSPECT_FACTOR * median(others):
                self._first[client] = known[client]
                continue
            doubts[client] = (
                f"declares {known[client]:,} examples, over {SUSPECT_FACTOR} times the others' "
                f"median of {median(others):,.0f}: confirm or correct it with the line "
                f"{json.dumps(client, ensure_ascii=False)} = {known[client]} "
                "under [federation.examples]"
            )
            if before_training:
                raise IntFedSVError(
                    f"{client} {doubts[client]}, or give a Flower app's strategy trust_counts=True"
                )
        return {client: f"it {doubt}" for client, doubt in doubts.items()}

    def weight(self, client: str, declared: int) -> int:
        """A count that rises is held at its first value."""
        return self._confirmed.get(client) or min(declared, self._first[client])

    def record(self, client: str) -> ClientRecord:
        examples = self._confirmed.get(client) or self._first.get(client)
        return ClientRecord(client, examples, confirmed=client in self._confirmed)

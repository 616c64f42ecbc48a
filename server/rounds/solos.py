"""Has each member train alone, before it is sent any model that others have helped to train.

A member's outcome is in the ledger before it is sent such a model, and a member with an outcome is
never asked again. So no crash, absence or late start lets it hand in the shared model as its own.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import median_low

from flwr.app import ArrayRecord, Message

from ...common import protocol
from .admission import admit
from .aggregators import Aggregator, Orders, aside
from .counts import Counts
from .exchange import Exchange
from .outliers import relative_step
from .recorder import Recorder
from .roster import Roster
from .train_requests import ask_to_train

log = logging.getLogger(__name__)

MAX_STARTS = 3  # a member that keeps leaving must not hold up the others for ever


@dataclass
class _Solo:
    """One member's federation of its own clients."""

    member: str
    clients: list[str]
    aggregator: Aggregator
    arrays: ArrayRecord  # the messages share these bytes, so each member's model is held once
    orders: Orders = field(default_factory=dict)
    replies: dict[str, Message] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    steps: dict[str, list[float]] = field(default_factory=dict)
    delivered: int = 0
    late_in: int | None = None
    trouble: str = ""
    stopped: bool = False


class Solos:
    """`aggregator` has seen no round. With None, nobody trains alone."""

    def __init__(
        self, recorder: Recorder, roster: Roster, counts: Counts, aggregator: Aggregator | None
    ) -> None:
        self._counts = counts
        self._recorder = recorder
        self._roster = roster
        self._aggregator = aggregator
        self._failed: dict[str, str] = {}
        self._is_final = bool(recorder.run.rounds)
        self._starts: Counter[str] = Counter()

    def owing(self, clients: Iterable[str]) -> list[str]:
        """Those of the clients that must not be sent the shared model yet."""
        if self._aggregator is None:
            return []
        players, stored = self._roster.players(), self._recorder.run.solos
        return [c for c in clients if players[c] not in stored and players[c] not in self._failed]

    def ensure(self, clients: Iterable[str]) -> None:
        """Have those that owe it train alone. One that cannot be reached still owes it after."""
        players = self._roster.players()
        owing = {players[client] for client in self.owing(clients)}
        if owing and self._aggregator:
            initial, solos = ArrayRecord(self._recorder.initial_state()), {}
            for client, member in players.items():
                if member in owing:
                    if member not in solos:
                        solos[member] = _Solo(member, [], self._aggregator.fresh(), initial)
                    solos[member].clients.append(client)
            self._train(list(solos.values()))
        if self._is_final:
            self.settle()

    def settle(self) -> None:
        """Store the failures, from now on at once. Call it before there is a trained model.

        Until then none is final, since the operator may mend the task and resume.
        """
        self._is_final = True
        while self._failed:
            member = next(iter(self._failed))
            self._recorder.record_no_solo(member, self._failed.pop(member))

    def _train(self, solos: list[_Solo]) -> None:
        rules, rounds = self._roster.rules, self._recorder.run.config.federation.rounds
        counts = Counts(rules.examples, self._recorder.run.clients, trusted=True)
        for number in range(1, rounds + 1):
            training = [solo for solo in solos if not solo.stopped]
            if training:
                self._round(number, training, counts)
                if number == 1 and not self._is_final:  # a user's own app has had no roll call
                    declared = {c: count for solo in solos for c, count in solo.weights.items()}
                    deepcopy(self._counts).admit(declared, before_training=True)
                done = sum(not solo.stopped for solo in training)
                log.info("Training alone, round %d of %d: %d members", number, rounds, done)
        for solo in solos:
            if not solo.stopped and 2 * solo.delivered >= rounds:
                state = dict(solo.arrays.to_torch_state_dict())
                weight = sum(solo.weights.values())
                steps = {client: median_low(own) for client, own in solo.steps.items()}
                self._recorder.record_solo(solo.member, state, solo.delivered, weight, steps)
            elif solo.trouble:
                log.warning("%s has no solo model: %s", solo.member, solo.trouble)
                self._failed[solo.member] = solo.trouble

    def _round(self, number: int, solos: list[_Solo], counts: Counts) -> None:
        for solo in solos:
            with aside():
                solo.orders = solo.aggregator.configure(number, solo.arrays, solo.clients)
        solo_of = {client: solo for solo in solos for client in solo.orders}
        orders = {client: solo.orders[client] for client, solo in solo_of.items()}
        title = f"Training alone, round {number}"
        exchange = Exchange(self._roster, list(orders), title, optional=True)
        for client, reply in ask_to_train(exchange, orders, self._recorder, alone=True):
            solo = solo_of[client]
            solo.replies[client] = reply
            del orders[client]
            if len(solo.replies) == len(solo.orders):
                self._advance(solo, number, counts)
        connected = self._roster.connected()
        for solo in solos:
            if solo.replies:
                self._advance(solo, number, counts)
            elif solo.orders:
                reached = any(map(exchange.was_sent, solo.clients))
                is_late = reached and any(client in connected for client in solo.clients)
                solo.orders = {}
                if is_late:  # once may be a slow start, but it must not cost a deadline a round
                    solo.stopped, solo.late_in = solo.late_in == number - 1, number
                    solo.trouble = f"it did not answer in time in round {number}"
                    continue
                self._starts[solo.member] += reached or number > 1
                gave_up = self._starts[solo.member] >= MAX_STARTS
                solo.stopped = True  # without trouble, it starts again when it is back
                solo.trouble = f"it left {MAX_STARTS} times while it trained alone" * gave_up

    def _advance(self, solo: _Solo, number: int, counts: Counts) -> None:
        """A round without an update leaves the model as it is, as in the federation."""
        asked, replies = list(solo.orders), solo.replies
        solo.orders, solo.replies = {}, {}
        if any(r.has_error() and r.error.code == protocol.DECLINED for r in replies.values()):
            solo.stopped, solo.trouble = True, "it adds privacy noise, so it declined"
            return
        start = dict(solo.arrays.to_torch_state_dict())
        buffers, key = self._recorder.model.buffers, solo.aggregator.count_key
        admitted = admit(
            asked, replies.items(), start=start, buffers=buffers, counts=counts, count_key=key
        )
        for client, trained in admitted.states.items():
            solo.steps.setdefault(client, []).append(relative_step(start, trained, buffers))
        if not admitted.states:
            solo.trouble = f"in round {number} {admitted.updates[0].reason}"
        try:
            with aside():
                state = solo.aggregator.aggregate(number, start, admitted)[0]
        except Exception as error:  # a strategy may well need more than one update
            solo.stopped, solo.trouble = True, f"the strategy failed on it alone: {error}"[:300]
            return
        if state is not start:
            solo.arrays = ArrayRecord(state)
            solo.delivered += 1
            solo.weights |= dict(zip(admitted.states, admitted.weights, strict=True))
        elif admitted.states:
            solo.trouble = "the strategy made no model of its updates alone"

"""Asks clients one question, and decides how long to wait for their answers."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from flwr.app import Message

from ...common.errors import IntFedSVError
from ...common.protocol import NEEDS_FROZEN
from ...transport.base_grid import BaseGrid
from ...transport.failures import BAD_REPLY
from ...transport.flower_internals import ErrorCode
from .admission import reason_of
from .roster import Roster

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4  # a client that the question itself crashes must not be asked for ever
NOTICE_SECONDS = 5.0
TTL_SLACK_SECONDS = 60  # the exchange gives up before its messages expire, since it can say why


class Gate(Protocol):
    """Something that a client must have done before it gets the question."""

    def owing(self, clients: Iterable[str]) -> list[str]: ...

    def ensure(self, clients: Iterable[str]) -> None: ...


class Exchange:
    """Ends when all have answered, or when a quorum has and the rest are late or long gone.

    Without its quorum it stops the run, unless it is `optional`: then it just ends.
    """

    def __init__(
        self,
        roster: Roster,
        asked: Sequence[str],
        title: str,
        *,
        quorum: int | None = None,
        optional: bool = False,
        gate: Gate | None = None,
    ) -> None:
        self.ttl = roster.rules.deadline + roster.rules.patience + TTL_SLACK_SECONDS
        self.asked = asked
        self.lacking_frozen: set[str] = set()
        self._roster = roster
        self._grid = roster.grid
        self._rules = roster.rules
        self._title = title
        self._quorum = self._rules.quorum_of(len(asked)) if quorum is None else quorum
        self._optional = optional
        self._gate = gate
        self._waiting = list(asked)
        self._nodes: dict[str, int] = {}
        self._senders: dict[str, str] = {}  # by the id of the message that they answer
        self._open: set[str] = set()
        self._attempts: Counter[str] = Counter()
        self._failures: dict[str, str] = {}
        self._answers = 0
        self._started = time.monotonic()
        self._stalled_since: float | None = None
        self._announced: list[str] = []

    def replies(self, compose: Callable[[str, int], Message]) -> Iterator[tuple[str, Message]]:
        """Each client's last word, as it arrives. `compose(client, node)` writes the question."""
        try:
            self._nodes = self._roster.connected()
            while not self._is_over():
                self._send_to_due(compose)
                arrived = list(self._grid.pull_messages(list(self._open))) if self._open else []
                for reply in arrived:
                    name = self._senders[reply.metadata.reply_to_message_id]
                    if self._is_last_word(name, reply):
                        yield name, reply
                if not arrived:  # poll less often in a long round, at a cost of a hundredth of it
                    time.sleep(min(max(self._elapsed() / 100, 0.002), 1))
                self._nodes = self._roster.connected()
        finally:
            if isinstance(self._grid, BaseGrid):  # or a late client would train stale rounds
                self._grid.withdraw(self._open)

    def was_sent(self, client: str) -> bool:
        return client in self._attempts

    def _send_to_due(self, compose: Callable[[str, int], Message]) -> None:
        busy = {self._senders[message_id] for message_id in self._open}
        due = [name for name in self._waiting if name in self._nodes and name not in busy]
        owing = self._gate.owing(due) if self._gate and due else []
        if ready := [name for name in due if name not in owing]:
            messages = [compose(name, self._nodes[name]) for name in ready]
            for name, message_id in zip(ready, self._grid.push_messages(messages), strict=True):
                self._senders[message_id] = name
                self._open.add(message_id)
                self._attempts[name] += 1
        elif self._gate and owing and (not self._open or self._elapsed() > self._rules.deadline):
            # Only now, since the others' replies could expire meanwhile. The clock stands still.
            elapsed = self._elapsed()
            self._gate.ensure(owing)
            self._started, self._stalled_since = time.monotonic() - elapsed, None

    def _is_last_word(self, name: str, reply: Message) -> bool:
        self._open.remove(reply.metadata.reply_to_message_id)
        code = reply.error.code if reply.has_error() else None
        if code == NEEDS_FROZEN:
            self.lacking_frozen.add(name)
        retry = code in (NEEDS_FROZEN, ErrorCode.NODE_UNAVAILABLE)
        if retry and self._attempts[name] < MAX_ATTEMPTS:
            return False
        self._waiting.remove(name)
        if code in (None, BAD_REPLY):  # a bad update costs only its sender, so it counts
            self._answers += 1
        else:
            self._failures[name] = reason_of(reply)
        return True

    def _is_over(self) -> bool:
        late = self._elapsed() > self._rules.deadline
        gone = [n for n in self._waiting if n not in self._nodes]
        if self._elapsed() > NOTICE_SECONDS and gone and gone != self._announced:
            self._announced = gone
            log.warning("%s: waiting for %s to connect", self._title, ", ".join(gone))
        if self._optional and self._answers < self._quorum:
            late = self._elapsed() > self._rules.deadline + self._rules.patience
        if self._optional or self._answers >= self._quorum:
            given_up = [n for n in gone if self._roster.seconds_away(n) > self._rules.grace]
            return late or len(given_up) == len(self._waiting)
        if self._answers + len(self._waiting) < self._quorum:
            name, reason = min(self._failures.items())
            raise self._stop(f"{len(self._failures)} failed, such as {name}: {reason}")
        self._bear_with(stalled=late or (bool(self._attempts or gone) and not self._open))
        return False

    def _bear_with(self, *, stalled: bool) -> None:
        if not stalled:
            self._stalled_since = None
        elif self._stalled_since is None:
            self._stalled_since = time.monotonic()
            if self._open:
                log.warning("%s: past the deadline, waiting for %s", self._title, self._absentees())
        elif time.monotonic() - self._stalled_since > self._rules.patience:
            raise self._stop(f"it waited {self._rules.patience:g} s for {self._absentees()}")

    def _stop(self, cause: str) -> IntFedSVError:
        return IntFedSVError(
            f"{self._title} has {self._answers} of the {self._quorum} answers that it needs; "
            f"{cause}. Finished rounds are kept: go on with --resume"
        )

    def _absentees(self) -> str:
        return ", ".join(self._waiting)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

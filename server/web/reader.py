"""Follows a ledger that may not exist yet, may be growing, and may be replaced."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from ...common.errors import IntFedSVError
from ..game.game import Game
from ..ledger import Ledger, NoLedgerYet, RunRecord
from ..payments.documents import Settlement
from ..payments.listing import list_settlements
from ..reports.client_reports import with_budget
from ..reports.model import Report
from ..reports.run_report import report_on_game
from ..settlement.terms import Terms
from .history import ListedRun, MemberResult, listed_runs, member_history

KEPT_RUNS = 4
KEPT_REPORTS = 8


class NoSuchRun(IntFedSVError):
    pass


class Snapshot:
    """A run as it stood at one moment. Pages ask the same of it every few seconds."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        self.game = Game(run)
        self._report = lru_cache(KEPT_REPORTS)(partial(report_on_game, self.game))
        self._lock = threading.Lock()

    def report(self, terms: Terms) -> Report:
        with self._lock:  # a second request waits for a fit, and does not repeat it
            report = self._report(replace(terms, budget_cents=None))
        return with_budget(report, terms.budget_cents)


class _Follower:
    def __init__(self, location: Path, run_id: int, started_at: str) -> None:
        """`started_at` tells the run from one with its id in a ledger that was made anew."""
        self._ledger = Ledger(location)  # while it is kept, it reads only what is new
        self._run_id = run_id
        self._snapshot: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        run = self._ledger.run(self._run_id)
        if self._snapshot is None or _progress(self._snapshot.run) != _progress(run):
            self._snapshot = Snapshot(run)
        return self._snapshot


class Reader:
    def __init__(self, location: Path) -> None:
        self._location = location
        self._follower = lru_cache(KEPT_RUNS)(partial(_Follower, location))
        self._lock = threading.Lock()

    def runs(self) -> list[ListedRun]:
        return self._listed(listed_runs)

    def history(self, name: str) -> list[MemberResult]:
        return self._listed(partial(member_history, name=name))

    def settlements(self) -> list[Settlement]:
        return self._listed(list_settlements)

    def snapshot(self, run_id: int | None = None) -> Snapshot:
        """Of the run with this id, or else of the latest."""
        found = [run for run in self.runs() if run_id in (None, run.id)]
        if not found:
            raise NoSuchRun("there is no such run yet: /api/runs lists those that there are")
        with self._lock:
            return self._follower(found[-1].id, found[-1].started_at).snapshot()

    def _listed[Item](self, read: Callable[[Ledger], list[Item]]) -> list[Item]:
        try:
            with Ledger(self._location) as ledger:
                return read(ledger)
        except NoLedgerYet:
            return []


def _progress(run: RunRecord) -> tuple[object, ...]:
    solos = [solo.digest for solo in run.solos.values()]
    return run.head, len(run.evaluations), run.clients, solos, run.worth is None, run.finished

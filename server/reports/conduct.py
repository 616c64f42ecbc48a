"""How each player behaved: its flags, and what they do to its share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..ledger.records import RoundRecord, RunRecord
from .duplicates import earnings_without_copies, twins_of
from .game import Game
from .harm import TEACHES, describe_lesson, harmful_lessons, ruinous_players
from .model import Finding, FlagName
from .observations import Observations, mean_of
from .terms import Terms
from .unreal import closeness, describe, hidden_by_privacy, unreal_updates
from .values import Values

WHAT: dict[FlagName, str] = {
    "absent": "No update came",
    "invalid": "Its update was rejected",
    "no_update": "It sent zeros",
    "noise": "It sent noise",
    "replayed": "It sent a copy of something earlier",
    "duplicate": "It sent the same update as another client",
    "inflated_count": "It declared more examples than at first",
    "harmful": "It taught the model wrong answers",
}
# Declared noise of this length, over the model's, does harm enough by itself.
DAMAGING_NOISE = 0.3
HIDDEN = (
    "Its updates cannot be told from the privacy noise that it declares, so nothing shows that it "
    "trained. Shares from gains pay only for what shows."
)


@dataclass(frozen=True)
class Conduct:
    findings: list[Finding] = field(default_factory=list)
    asked: int | None = None
    delivered: int | None = None
    earned: float | None = None  # where duplicates make it other than its value says
    note: str | None = None

    @property
    def paid_fraction(self) -> float:
        if any(finding.flag == "harmful" for finding in self.findings):
            return 0.0
        return (self.delivered or 0) / self.asked if self.asked else 1.0


def assess(
    game: Game, valued: Sequence[RoundRecord], values: Values, terms: Terms
) -> dict[str, Conduct]:
    seen = Observations(game.run)
    unreal = unreal_updates(seen)
    real = seen.accepted & ~np.logical_or.reduce(list(unreal.values()))
    twins = twins_of(seen, real)
    columns = {player: [seen.column[c] for c in held] for player, held in game.holdings.items()}
    rows = [record.number - 1 for record in valued]
    utilities = game.table.utilities[rows]

    judged = seen.accepted & ~unreal["no_update"]
    judged &= ~(seen.measures["declared_noise"] > DAMAGING_NOISE)
    harmful = harmful_lessons(seen.lessons, judged & real)
    # Gains are asked only where the lessons neither convict nor clear a client.
    judged &= ~harmful.any(axis=0) & ~(mean_of(seen.lessons.towards, judged) > TEACHES)
    ruinous = {}
    if valued and values.gains is not None and judged.any():
        by_player = np.array([judged[rows][:, columns[p]].any(axis=1) for p in game.players]).T
        table = replace(game.table, rounds=tuple(r.number for r in valued), utilities=utilities)
        ruinous = {
            p: [found] for p, found in ruinous_players(table, values.gains, by_player).items()
        }

    copied, pairs = _copies(columns, twins, real)
    earned = earnings_without_copies(game, utilities, values, terms, copied, pairs) if pairs else {}
    tables = list(_flag_tables(seen, unreal, twins))
    tables.append(("harmful", harmful, partial(describe_lesson, seen.lessons)))
    hidden = hidden_by_privacy(seen)
    return {
        player: Conduct(
            findings=[*_findings(seen, tables, player, held), *ruinous.get(player, [])],
            asked=int(seen.asked[:, held].sum()),
            delivered=int(real[:, held].sum()),
            earned=earned.get(player),
            note=HIDDEN if hidden[held].all() else None,
        )
        for player, held in columns.items()
    }


# A flag, the rounds and clients that it applies to, and the evidence for one of them.
FlagTable = tuple[FlagName, np.ndarray, Callable[[int, int], str]]


def _flag_tables(
    seen: Observations, unreal: dict[FlagName, np.ndarray], twins: np.ndarray
) -> Iterator[FlagTable]:
    run, names = seen.run, seen.run.names
    tables = defaultdict(lambda: np.zeros_like(seen.asked))
    clauses: dict[tuple[int, int], str] = {}
    for flag, row, client, clause in _recorded_faults(run):
        place = row, seen.column[client]
        tables[flag][place], clauses[place] = True, clause
    for flag in sorted(tables, key=list(WHAT).index):
        yield flag, tables[flag], lambda row, column: clauses[row, column]
    for flag, table in unreal.items():
        yield flag, table, partial(describe, flag, seen)

    def likeness(row: int, column: int) -> str:
        match = seen.measures["twin"][row, column]
        return f"it was {names[twins[row, column]]}'s, {closeness(match)}"

    yield "duplicate", twins >= 0, likeness


def _recorded_faults(run: RunRecord) -> Iterator[tuple[FlagName, int, str, str]]:
    first: dict[str, int] = {}
    for row, record in enumerate(run.rounds):
        for update in record.updates:
            if update.status != "accepted":
                yield update.status, row, update.client, update.reason or "no reason is known"
            elif (count := update.declared or 0) > max(
                first.setdefault(update.client, count), update.weight
            ) or (count > update.weight and not _is_confirmed(run, update.client)):
                clause = f"it declared {count:,}, and its weight was held at {update.weight:,}"
                yield "inflated_count", row, update.client, clause


def _is_confirmed(run: RunRecord, name: str) -> bool:
    return any(client.confirmed for client in run.clients if client.name == name)


def _findings(
    seen: Observations, tables: Sequence[FlagTable], player: str, held: list[int]
) -> Iterator[Finding]:
    for flag, table, evidence in tables:
        for column in held:
            if rows := np.flatnonzero(table[:, column]).tolist():
                client, asked = seen.run.names[column], seen.asked[:, column].sum()
                sentence = (
                    f"{WHAT[flag]} in {len(rows)} of the {asked} rounds that it was asked to "
                    f"train; in round {rows[0] + 1}, {evidence(rows[0], column)}."
                )
                sentence = sentence if client == player else f"{client}: {sentence}"
                yield Finding(flag=flag, rounds=[row + 1 for row in rows], sentence=sentence)


def _copies(
    columns: dict[str, list[int]], twins: np.ndarray, real: np.ndarray
) -> tuple[dict[str, float], list[tuple[str, str]]]:
    """The part of each player's real updates that another player sent too, and who those are."""
    owner = {column: player for player, held in columns.items() for column in held}
    copied, pairs = {}, []
    for player, held in columns.items():
        others = [owner[twin] for twin in twins[:, held].ravel().tolist() if twin >= 0]
        others = [other for other in others if other != player]
        copied[player] = len(others) / max(int(real[:, held].sum()), 1)
        pairs += [(player, other) for other in set(others)]
    return copied, pairs

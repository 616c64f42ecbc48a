"""How each player behaved: its flags, with their evidence."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..game.game import Game
from ..game.player_values import ValuedTable, Values
from ..ledger.records import RunRecord
from .duplicates import twins_of
from .fake_updates import closeness, describe, fake_updates, hidden_by_privacy
from .findings import Conduct, Finding, FlagName
from .harm import better_without, describe_probe, misleading_updates, ruinous_players
from .observations import Observations

WHAT: dict[FlagName, str] = {
    "absent": "No update came",
    "invalid": "Its update was rejected",
    "no_update": "It sent zeros",
    "noise": "It sent noise",
    "replayed": "It sent a copy of something earlier",
    "token": "It sent only a token of its training",
    "duplicate": "It sent the same update as another client",
    "inflated_count": "It declared more examples than at first",
    "harmful": "It taught the model wrong answers",
}
UNPAID = ("absent", "invalid", "no_update", "noise", "replayed", "token")  # these cost their rounds
# Declared noise of this length, over the model's, does harm enough by itself.
DAMAGING_NOISE = 0.3


def assess(game: Game, valued: ValuedTable, values: Values) -> dict[str, Conduct]:
    seen = Observations(game.run)
    fake = fake_updates(seen)
    real = seen.accepted & ~np.logical_or.reduce(list(fake.values()))
    twins = twins_of(seen, real)
    columns = {player: [seen.column[c] for c in held] for player, held in game.holdings.items()}
    harmful, ruinous = _harm(
        game, valued, values, seen, judged=seen.accepted & ~fake["no_update"], real=real
    )
    tables = list(_flag_tables(seen, fake, twins))
    tables.append(("harmful", harmful, partial(describe_probe, seen.probes)))
    hidden, idle = hidden_by_privacy(seen), ~seen.accepted.any(axis=0)
    return {
        player: Conduct(
            findings=[*_findings(seen, tables, player, held), *ruinous.get(player, [])],
            **_attendance(seen, tables, held, real),
            **_copies(player, columns, twins, real),
            hidden=bool(hidden[held].any() and (hidden | idle)[held].all()),
        )
        for player, held in columns.items()
    }


def _harm(
    game: Game,
    valued: ValuedTable,
    values: Values,
    seen: Observations,
    *,
    judged: np.ndarray,
    real: np.ndarray,
) -> tuple[np.ndarray, dict[str, list[Finding]]]:
    """The harmful updates, and findings from the gains where outputs could not be probed."""
    table, worth = valued.table, game.worth and game.worth.values
    unwanted = better_without(table, valued.initial, worth)
    owns = np.array([np.isin(seen.run.names, game.holdings[p]) for p in game.players], dtype=bool)
    owns = owns.reshape(len(game.players), len(seen.column))
    judged = judged & ~(seen.measures["declared_noise"] > DAMAGING_NOISE)
    harmful = misleading_updates(seen.probes, judged & real, _capable(game) @ owns) & (
        unwanted @ owns
    )
    # Gains alone would also convict the only holder of a class, whom its worth clears.
    suspects = unwanted if worth is None else unwanted & (worth < 0)
    unprobed = (judged & np.isnan(seen.probes.towards))[[n - 1 for n in table.rounds]]
    unprobed = (unprobed @ owns.T) & suspects
    if values.gains is None or not unprobed.any():
        return harmful, {}
    return harmful, {p: [one] for p, one in ruinous_players(table, values.gains, unprobed).items()}


def _capable(game: Game) -> np.ndarray:
    """The players whose solo models beat every constant answer."""
    run, solos = game.run, [game.run.solos.get(player) for player in game.players]
    constant = run.worth.arrays.get("constant") if run.worth else None
    guessing = run.utility(run.header.initial_score if constant is None else constant[0])
    scores = [np.nan if solo is None or solo.score is None else solo.score for solo in solos]
    return run.utility(np.array(scores)) > guessing + 1e-9


# A flag, the rounds and clients that it applies to, and the evidence for one of them.
FlagTable = tuple[FlagName, np.ndarray, Callable[[int, int], str]]


def _flag_tables(
    seen: Observations, fake: dict[FlagName, np.ndarray], twins: np.ndarray
) -> Iterator[FlagTable]:
    run, names = seen.run, seen.run.names
    tables = defaultdict(lambda: np.zeros_like(seen.asked))
    clauses: dict[tuple[int, int], str] = {}
    for flag, row, client, clause in _recorded_faults(run):
        place = row, seen.column[client]
        tables[flag][place], clauses[place] = True, clause
    for flag in sorted(tables, key=list(WHAT).index):
        yield flag, tables[flag], lambda row, column: clauses[row, column]
    for flag, table in fake.items():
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


def _attendance(
    seen: Observations, tables: Sequence[FlagTable], held: list[int], real: np.ndarray
) -> dict[str, Any]:
    """An owner's clients count by their weights, so one that never delivers counts for nothing."""
    weights = seen.weights[:, held].max(axis=0, initial=0)
    late = seen.missed_before_joining[held]
    due = max((seen.asked[:, held].sum(axis=0) + late) @ weights, 1)
    lacking = {flag: table[:, held].sum(axis=0) for flag, table, _ in tables if flag in UNPAID}
    return {
        "asked": int(seen.asked[:, held].any(axis=1).sum()),
        "delivered": int(real[:, held].any(axis=1).sum()),
        "missed_before_joining": int(late.min()),
        "lacking": {why: float(n @ weights / due) for why, n in (lacking | {"late": late}).items()},
    }


def _copies(
    player: str, columns: dict[str, list[int]], twins: np.ndarray, real: np.ndarray
) -> dict[str, Any]:
    held = columns[player]
    others = [twin for twin in twins[:, held].ravel().tolist() if twin >= 0 and twin not in held]
    return {
        "copied": len(others) / max(int(real[:, held].sum()), 1),
        "twins": frozenset(name for name, own in columns.items() if others and {*own} & {*others}),
    }

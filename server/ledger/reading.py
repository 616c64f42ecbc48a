"""Rows to records."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from pathlib import PurePath
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, Table, func, null, select

from . import schema
from .records import (
    FIRST_FORMAT,
    ClientRecord,
    EvaluationRecord,
    Publication,
    RoundRecord,
    RunHeader,
    RunRecord,
    RunSummary,
    SoloRecord,
    UpdateRecord,
    WorthRecord,
    parent_id,
)


def rows_of(connection: Connection, table: Table, **where: object) -> Sequence[Row]:
    """In the order of the table's key. What an earlier format lacks reads as NULL, or no rows."""
    stored = {row.name for row in connection.exec_driver_sql(f"PRAGMA table_info({table.name})")}
    if not stored:
        return []
    columns = [c if c.name in stored or not c.nullable else null().label(c.name) for c in table.c]
    query = select(*columns).where(*(table.c[name] == value for name, value in where.items()))
    return connection.execute(query.order_by(*table.primary_key)).all()


def read_summaries(connection: Connection) -> list[RunSummary]:
    rounds, clients = schema.rounds.c, schema.clients.c
    # SQLite takes the score from the row that has the greatest number.
    query = select(rounds.run_id, func.max(rounds.number), rounds.end_score).group_by("run_id")
    progress = {run_id: rest for run_id, *rest in connection.execute(query)}
    query = select(clients.run_id, func.count().label("size")).group_by("run_id")
    sizes = {row.run_id: row.size for row in connection.execute(query)}
    found = []
    for row in rows_of(connection, schema.runs):
        done, score = progress.get(row.id, (0, row.initial_score))
        derived = {
            "task": PurePath(row.settings["task"]).name,
            "planned_rounds": row.settings["federation"]["rounds"],
            "clients": sizes.get(row.id, 0),
            "parent": parent_id(row.parent),
        }
        found.append(_record(RunSummary, row, rounds=done, score=score, **derived))
    return found


def read_run(connection: Connection, run_id: int, known: RunRecord | None) -> RunRecord:
    """Rounds and evaluations are only ever appended, so those in `known` are not read again."""
    (row,) = rows_of(connection, schema.runs, id=run_id)
    roster = rows_of(connection, schema.clients, run_id=run_id)
    if [client.position for client in roster] != list(range(len(roster))):
        raise LookupError("a client is missing")
    clients = tuple(_record(ClientRecord, client) for client in roster)
    if known and (known.id, known.digest) != (run_id, row.digest):  # the file may be replaced
        known = None
    rounds, evaluations = (known.rounds, known.evaluations) if known else ((), ())
    rounds += _read_rounds(connection, run_id, clients, after=len(rounds))
    evaluations += _read_evaluations(connection, run_id, skip=len(evaluations))
    numbers = {record.number for record in rounds}
    expected = {*range(1, len(rounds) + 1), *(evaluation.round for evaluation in evaluations)}
    if missing := expected - numbers:
        raise LookupError(f"round {min(missing)} is missing")
    solos = rows_of(connection, schema.solos, run_id=run_id)
    worths = rows_of(connection, schema.worths, run_id=run_id)
    results = (found._asdict() for found in rows_of(connection, schema.results, run_id=run_id))
    return _record(
        RunRecord,
        row,
        header=_record(RunHeader, row, format=row.format or FIRST_FORMAT),
        clients=clients,
        rounds=rounds,
        evaluations=evaluations,
        solos={solo.member: _record(SoloRecord, solo) for solo in solos},
        worth=_record(WorthRecord, worths[0]) if worths else None,
        published=Publication(tuple(results), row.rule, row.files or {}),
    )


def _read_rounds(
    connection: Connection, run_id: int, clients: tuple[ClientRecord, ...], after: int
) -> tuple[RoundRecord, ...]:
    updates = defaultdict(list)
    query = select(schema.updates).filter_by(run_id=run_id).where(schema.updates.c.round > after)
    for row in connection.execute(query.order_by("round", "position")):
        updates[row.round].append(_record(UpdateRecord, row, client=clients[row.position].name))
    query = select(schema.rounds).filter_by(run_id=run_id).where(schema.rounds.c.number > after)
    return tuple(
        _record(RoundRecord, row, updates=tuple(updates[row.number]))
        for row in connection.execute(query.order_by("number"))
    )


def _read_evaluations(
    connection: Connection, run_id: int, skip: int
) -> tuple[EvaluationRecord, ...]:
    query = select(schema.evaluations).filter_by(run_id=run_id).order_by("id").offset(skip)
    scored = select(schema.scores.c.coalition, schema.scores.c.score).order_by("coalition")
    found = []
    for row in connection.execute(query).all():
        pairs = connection.execute(scored.filter_by(evaluation_id=row.id)).all()
        if not pairs:
            raise LookupError(f"the scores of round {row.round} are missing")
        keys = np.array([key for key, _ in pairs], dtype=np.bytes_)
        scores = np.array([score for _, score in pairs], dtype=np.float64)
        found.append(_record(EvaluationRecord, row, coalitions=keys, scores=scores))
    return tuple(found)


def _record(kind: Any, row: Row, **rest: Any) -> Any:
    """A record whose fields are the row's columns of the same name, but for those in `rest`."""
    columns = row._mapping
    return kind(**{f.name: columns[f.name] for f in fields(kind) if f.name not in rest}, **rest)

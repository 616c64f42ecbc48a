"""Rows to records."""

from collections import defaultdict
from dataclasses import fields
from pathlib import PurePath
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, func, select

from . import schema
from .records import (
    ClientRecord,
    EvaluationRecord,
    RoundRecord,
    RunHeader,
    RunRecord,
    RunSummary,
    UpdateRecord,
)


def read_summaries(connection: Connection) -> list[RunSummary]:
    runs, rounds, clients = schema.runs.c, schema.rounds.c, schema.clients.c
    of_run = rounds.run_id == runs.id
    last_score = select(rounds.end_score).where(of_run).order_by(rounds.number.desc()).limit(1)
    query = select(
        *runs["id", "name", "started_at", "finished", "pruned", "metric", "settings"],
        select(func.count()).where(clients.run_id == runs.id).scalar_subquery().label("clients"),
        select(func.count()).where(of_run).scalar_subquery().label("rounds"),
        func.coalesce(last_score.scalar_subquery(), runs.initial_score).label("score"),
    )
    return [
        _record(
            RunSummary,
            row,
            task=PurePath(row.settings["task"]).name,
            planned_rounds=row.settings["federation"]["rounds"],
        )
        for row in connection.execute(query.order_by(runs.id))
    ]


def read_run(connection: Connection, run_id: int, known: RunRecord | None) -> RunRecord:
    """Rounds and evaluations are only ever appended, so those in `known` are not read again."""
    row = connection.execute(select(schema.runs).where(schema.runs.c.id == run_id)).one()
    query = select(schema.clients).filter_by(run_id=run_id).order_by("position")
    clients = tuple(_record(ClientRecord, client) for client in connection.execute(query))
    if known and known.digest != row.digest:  # the file was replaced
        known = None
    rounds, evaluations = (known.rounds, known.evaluations) if known else ((), ())
    rounds += _read_rounds(connection, run_id, clients, after=len(rounds))
    evaluations += _read_evaluations(connection, run_id, skip=len(evaluations))
    numbers = {record.number for record in rounds}
    expected = {*range(1, len(rounds) + 1), *(evaluation.round for evaluation in evaluations)}
    if missing := expected - numbers:
        raise LookupError(f"round {min(missing)} is missing")
    return _record(
        RunRecord,
        row,
        header=_record(RunHeader, row),
        clients=clients,
        rounds=rounds,
        evaluations=evaluations,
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

"""Everything that can be asked of a ledger. Each write is one transaction."""

import hashlib
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, Table, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from ...common.chunks import Piece, chunked
from ...common.errors import IntFedSVError
from . import schema
from .chain import link
from .database import Database
from .reading import read_run, read_summaries
from .records import ClientRecord, EvaluationRecord, RoundRecord, RunHeader, RunRecord, RunSummary

LEDGER_FILE = "ledger.sqlite"
CHUNK_BYTES = 8 << 20

Files = Mapping[str, Iterable[Piece]]  # safetensors files, by their SHA-256


class Ledger:
    def __init__(self, location: Path | str, *, create: bool = False) -> None:
        """`location` is the folder that holds the ledger, or the file itself."""
        location = Path(location)
        self.path = location if location.is_file() else location / LEDGER_FILE
        self._database = Database(self.path, create=create)
        self._last_read: RunRecord | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def runs(self) -> list[RunSummary]:
        with self._database.reading() as connection:
            return read_summaries(connection)

    def run(self, wanted: str | int | None = None) -> RunRecord:
        """The run with this id or name, or else the latest."""
        with self._database.reading() as connection:
            run_id = self._find(connection, wanted)
            known = self._last_read
            try:
                run = read_run(connection, run_id, known if known and known.id == run_id else None)
            except (LookupError, TypeError, ValueError) as error:
                raise IntFedSVError(f"{self.path} is damaged in run {run_id}: {error}") from error
        self._last_read = run
        return run

    def tensors(self, run_id: int, digest: str) -> bytes:
        """The safetensors file with this digest."""
        query = select(schema.chunks.c.data).filter_by(run_id=run_id, digest=digest)
        buffer = io.BytesIO()
        with self._database.reading() as connection:
            buffer.writelines(connection.scalars(query.order_by("position")))
        data = buffer.getvalue()
        if hashlib.sha256(data).hexdigest() != digest:
            fault = "have changed since they were stored" if data else "are missing or were pruned"
            raise IntFedSVError(f"the tensors {digest[:12]} in {self.path} {fault}")
        return data

    def results(self, run_id: int) -> list[dict[str, Any]]:
        with self._database.reading() as connection:
            rows = connection.execute(select(schema.results).filter_by(run_id=run_id))
            return [dict(row) for row in rows.mappings()]

    def begin_run(
        self, name: str | None, header: RunHeader, clients: Sequence[str], tensors: Files
    ) -> int:
        with self._database.writing() as connection:
            run_id = (connection.scalar(select(func.max(schema.runs.c.id))) or 0) + 1
            taken = set(connection.scalars(select(schema.runs.c.name)))
            if name in taken:
                raise IntFedSVError(f"{self.path} has a run named {name!r}: choose another name")
            numbered = (f"run-{number}" for number in itertools.count(run_id))
            _insert(
                connection,
                schema.runs,
                header,
                id=run_id,
                name=name or next(free for free in numbered if free not in taken),
                started_at=datetime.now(UTC).isoformat(timespec="seconds"),
                finished=False,
                pruned=False,
                digest=link("", header),
            )
            _put_clients(connection, run_id, [ClientRecord(client) for client in clients])
            _put_tensors(connection, run_id, tensors)
        return run_id

    def add_round(
        self,
        run_id: int,
        record: RoundRecord,
        clients: Sequence[ClientRecord],
        tensors: Files,
        evaluation: EvaluationRecord | None = None,
    ) -> None:
        """Store a round whole or not at all."""
        position = {client.name: index for index, client in enumerate(clients)}
        with self._database.writing() as connection:
            earlier = select(schema.rounds.c.digest).filter_by(
                run_id=run_id, number=record.number - 1
            )
            first = select(schema.runs.c.digest).filter_by(id=run_id)
            digest = link(connection.scalar(earlier) or connection.scalars(first).one(), record)
            _put_clients(connection, run_id, clients)
            _insert(connection, schema.rounds, record, run_id=run_id, digest=digest)
            for entry in record.updates:
                place = {"round": record.number, "position": position[entry.client]}
                _insert(connection, schema.updates, entry, run_id=run_id, **place)
            _put_tensors(connection, run_id, tensors)
            if evaluation:
                _put_evaluation(connection, run_id, evaluation)

    def add_evaluation(self, run_id: int, evaluation: EvaluationRecord) -> None:
        with self._database.writing() as connection:
            _put_evaluation(connection, run_id, evaluation)

    def put_results(self, run_id: int, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(schema.results).filter_by(run_id=run_id))
            for row in rows:
                connection.execute(insert(schema.results).values(run_id=run_id, **row))

    def finish_run(self, run_id: int) -> None:
        with self._database.writing() as connection:
            connection.execute(update(schema.runs).filter_by(id=run_id).values(finished=True))

    def prune(self, run_id: int) -> None:
        """Delete a run's tensors and give the space back. Its scores stay."""
        with self._database.writing() as connection:
            connection.execute(delete(schema.chunks).filter_by(run_id=run_id))
            connection.execute(update(schema.runs).filter_by(id=run_id).values(pruned=True))
        self._database.shrink()

    def _find(self, connection: Connection, wanted: str | int | None) -> int:
        ids = {row.name: row.id for row in connection.execute(select(*schema.runs.c["name", "id"]))}
        if not ids:
            raise IntFedSVError(f"{self.path} holds no run yet")
        if wanted is None:
            return max(ids.values())
        if wanted in ids:
            return ids[wanted]
        for run_id in ids.values():
            if str(run_id) == str(wanted):
                return run_id
        raise IntFedSVError(f"{self.path} has no run {wanted!r}: `intfedsv runs` lists them")


def _insert(connection: Connection, table: Table, record: object, **rest: Any) -> int:
    values = {name: value for name, value in vars(record).items() if name in table.c}
    return connection.execute(insert(table), values | rest).lastrowid


def _put_clients(connection: Connection, run_id: int, clients: Sequence[ClientRecord]) -> None:
    statement = insert(schema.clients)
    counts = {column: statement.excluded[column] for column in ("examples", "confirmed")}
    statement = statement.on_conflict_do_update(set_=counts)
    rows = [{"run_id": run_id, "position": i, **vars(client)} for i, client in enumerate(clients)]
    if rows:
        connection.execute(statement, rows)


def _put_tensors(connection: Connection, run_id: int, tensors: Files) -> None:
    statement = insert(schema.chunks).on_conflict_do_nothing()
    for digest, pieces in tensors.items():
        for position, data in enumerate(chunked(pieces, CHUNK_BYTES)):
            row = {"run_id": run_id, "digest": digest, "position": position, "data": data}
            connection.execute(statement, row)


def _put_evaluation(connection: Connection, run_id: int, evaluation: EvaluationRecord) -> None:
    """Its coalitions must be sorted, as they will be when read back and hashed again."""
    earlier = select(schema.evaluations.c.id, schema.evaluations.c.digest).filter_by(
        run_id=run_id, round=evaluation.round
    )
    found = connection.execute(earlier.order_by("id")).all()
    keys = evaluation.coalitions.astype(str).tolist()
    stored = select(schema.scores.c.coalition).where(
        schema.scores.c.evaluation_id.in_([row.id for row in found])
    )
    if set(keys) <= set(connection.scalars(stored)):  # another process got there first
        return
    of_round = select(schema.rounds.c.digest).filter_by(run_id=run_id, number=evaluation.round)
    digest = link(found[-1].digest if found else connection.scalars(of_round).one(), evaluation)
    row_id = _insert(connection, schema.evaluations, evaluation, run_id=run_id, digest=digest)
    rows = [
        {"evaluation_id": row_id, "coalition": key, "score": score}
        for key, score in zip(keys, evaluation.scores.tolist(), strict=True)
    ]
    connection.execute(insert(schema.scores), rows)

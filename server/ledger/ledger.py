"""Everything that can be asked of a ledger. Each write is one transaction."""

import hashlib
import io
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection, delete, insert, select, update

from ...common.errors import IntFedSVError
from . import schema
from .chain import chain_faults, closing_link, first_link, link, worth_link
from .database import Database
from .reading import read_run, read_summaries, rows_of
from .records import (
    ClientRecord,
    EvaluationRecord,
    RoundRecord,
    RunHeader,
    RunRecord,
    RunSummary,
    SettlementRecord,
    SoloRecord,
    WorthRecord,
)
from .settlements import read_settlements, write_settlement
from .versions import altered_views
from .writing import Files, put, put_clients, put_evaluation, put_tensors

LEDGER_FILE = "ledger.sqlite"
MODEL_FILE = "model.safetensors"  # in a run's folder


class Ledger:
    def __init__(self, location: Path | str, *, create: bool = False) -> None:
        """`location` is the folder that holds the ledger, or the file itself."""
        location = Path(location)
        self.path = location if location.is_file() else location / LEDGER_FILE
        self.folder = self.path.parent  # where the files of its runs and settlements go
        self._database = Database(self.path, create=create)
        self._last_read: RunRecord | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def runs(self) -> list[RunSummary]:
        return self._read(read_summaries)

    def run(self, wanted: str | int | None = None) -> RunRecord:
        """The run with this id or name, or else the latest. Its chain is checked."""

        def checked(connection: Connection) -> RunRecord:
            known = self._last_read
            run = read_run(connection, self._find(connection, wanted), known)
            for fault in chain_faults(run, known):
                raise IntFedSVError(
                    f"{run.name} was changed after it was stored: {fault}. "
                    f"Restore {self.path} from a copy; `intfedsv verify` tells more"
                )
            return run

        self._last_read = run = self._read(checked)
        return run

    def unchecked_run(self, wanted: str | int | None = None) -> RunRecord:
        return self._read(lambda reader: read_run(reader, self._find(reader, wanted), None))

    def results(self, run_id: int) -> list[dict[str, Any]]:
        """Its rows of `contributions`, quickly and unchecked."""
        rows = self._read(lambda connection: rows_of(connection, schema.results, run_id=run_id))
        return [row._asdict() for row in rows]

    def tensors(self, run_id: int, digest: str) -> bytes:
        """The safetensors file with this digest."""
        query = select(schema.chunks.c.data).filter_by(run_id=run_id, digest=digest)

        def joined(connection: Connection) -> bytes:
            buffer = io.BytesIO()
            buffer.writelines(connection.scalars(query.order_by("position")))
            return buffer.getvalue()

        data = self._read(joined)
        if hashlib.sha256(data).hexdigest() != digest:
            fault = "have changed since they were stored" if data else "are missing or were pruned"
            raise IntFedSVError(f"the tensors {digest[:12]} in {self.path} {fault}")
        return data

    def tensor_digests(self, run_id: int) -> set[str]:
        query = select(schema.chunks.c.digest).filter_by(run_id=run_id)
        return self._read(lambda connection: set(connection.scalars(query)))

    def settlements(self) -> list[SettlementRecord]:
        """Each is checked against its seal."""
        return self._read(read_settlements)

    def altered_views(self) -> list[str]:
        return self._read(altered_views)

    def free_id(self, kind: str, last: int) -> int:
        """For a run or a settlement. It passes over folders that a ledger, since moved, wrote."""
        return next(n for n in itertools.count(last + 1) if not self.folder_of(kind, n).exists())

    def folder_of(self, kind: str, number: int) -> Path:
        return self.folder / f"{kind}-{number}"

    def begin_run(
        self, name: str | None, header: RunHeader, clients: Sequence[str], tensors: Files
    ) -> int:
        with self._database.writing() as connection:
            taken = _ids_by_name(connection)
            run_id = self.free_id("run", max(taken.values(), default=0))
            if name in taken:
                raise IntFedSVError(f"{self.path} has a run named {name!r}: choose another name")
            numbered = (f"run-{number}" for number in itertools.count(run_id))
            put(
                connection,
                schema.runs,
                header,
                id=run_id,
                name=name or next(free for free in numbered if free not in taken),
                started_at=datetime.now(UTC).isoformat(timespec="seconds"),
                finished=False,
                pruned=False,
                digest=first_link(header),
            )
            put_clients(connection, run_id, [ClientRecord(client) for client in clients])
            put_tensors(connection, run_id, tensors)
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
            put_clients(connection, run_id, clients)
            put(connection, schema.rounds, record, run_id=run_id, digest=digest)
            for entry in record.updates:
                place = {"round": record.number, "position": position[entry.client]}
                put(connection, schema.updates, entry, run_id=run_id, **place)
            put_tensors(connection, run_id, tensors)
            if evaluation:
                put_evaluation(connection, run_id, evaluation)

    def add_evaluation(self, run_id: int, evaluation: EvaluationRecord) -> None:
        with self._database.writing() as connection:
            put_evaluation(connection, run_id, evaluation)

    def add_solo(self, run_id: int, record: SoloRecord, tensors: Files) -> SoloRecord:
        """It takes the place of any earlier outcome for that member, and comes back as stored."""
        record = replace(record, score=None if record.score is None else float(record.score))
        with self._database.writing() as connection:
            first = connection.scalars(select(schema.runs.c.digest).filter_by(id=run_id)).one()
            connection.execute(delete(schema.solos).filter_by(run_id=run_id, member=record.member))
            record = replace(record, digest=link(first, record))
            put(connection, schema.solos, record, run_id=run_id)
            put_tensors(connection, run_id, tensors)
        return record

    def add_worth(self, run_id: int, record: WorthRecord) -> None:
        """After the last round and solo model. A run that has one, or is finished, stays so."""
        with self._database.writing() as connection:
            run = read_run(connection, run_id, self._last_read)
            if not run.worth and not run.finished:
                put(
                    connection, schema.worths, record, run_id=run_id, digest=worth_link(run, record)
                )

    def put_results(self, run_id: int, rows: Sequence[Mapping[str, Any]], rule: str) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(schema.results).filter_by(run_id=run_id))
            for row in rows:
                connection.execute(insert(schema.results), {"run_id": run_id, **row})
            connection.execute(update(schema.runs).filter_by(id=run_id).values(rule=rule))

    def note_files(self, run_id: int, digests: Mapping[str, str]) -> None:
        with self._database.writing() as connection:
            noted = connection.scalar(select(schema.runs.c.files).filter_by(id=run_id)) or {}
            files = {**noted, **digests}
            connection.execute(update(schema.runs).filter_by(id=run_id).values(files=files))

    def finish_run(self, run_id: int) -> None:
        with self._database.writing() as connection:
            run = read_run(connection, run_id, self._last_read)
            if not run.finished:
                count = len(run.evaluations)
                closing = {"closed_evaluations": count, "closing": closing_link(run, count)}
                statement = update(schema.runs).filter_by(id=run_id)
                connection.execute(statement.values(finished=True, **closing))

    def add_settlement(self, record: SettlementRecord) -> None:
        with self._database.writing() as connection:
            latest = select(schema.payouts.c.seal).order_by(schema.payouts.c.id.desc())
            if connection.scalar(latest) != record.terms["previous"]:
                raise IntFedSVError("another settlement was made meanwhile: try again")
            write_settlement(connection, record)

    def prune(self, run_id: int) -> None:
        """Delete a run's tensors, but for its final model, and give the space back."""
        kept = self.run(run_id).final_tensors
        with self._database.writing() as connection:
            statement = delete(schema.chunks).filter_by(run_id=run_id)
            connection.execute(statement.where(schema.chunks.c.digest.not_in(kept)))
            connection.execute(update(schema.runs).filter_by(id=run_id).values(pruned=True))
        self._database.shrink()

    def _read[Result](self, query: Callable[[Connection], Result]) -> Result:
        def explained(connection: Connection) -> Result:
            try:
                return query(connection)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise IntFedSVError(f"{self.path} is damaged: {error}") from error

        return self._database.read(explained)

    def _find(self, connection: Connection, wanted: str | int | None) -> int:
        ids = _ids_by_name(connection)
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


def _ids_by_name(connection: Connection) -> dict[str, int]:
    return {row.name: row.id for row in connection.execute(select(*schema.runs.c["name", "id"]))}

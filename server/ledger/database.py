"""Opens the SQLite file, brings it to the current format, and explains its failures."""

import json
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from safetensors import SafetensorError
from sqlalchemy import Connection, NullPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from ...common.errors import IntFedSVError
from .schema import FORMAT

log = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 30.0
MIGRATIONS = Path(__file__).parent / "migrations"

_KEPT = "every finished round is kept"
_DAMAGED = "is damaged or is no ledger: restore it from a copy"
_FAILURES = {
    sqlite3.SQLITE_FULL: f"cannot grow, as the disk is full: free some space and resume; {_KEPT}",
    sqlite3.SQLITE_IOERR: f"met a disk error: check the disk and its free space; {_KEPT}",
    sqlite3.SQLITE_BUSY: f"is locked by another program: close that and try again; {_KEPT}",
    sqlite3.SQLITE_READONLY: "is read-only, and this needs to write: work on a copy",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check its permissions and its folder's",
}


class NoLedgerYet(IntFedSVError):
    """There is no file, or a server is still making its tables."""


class Database:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)
        self._writer: sqlite3.Connection | None = None
        if create:
            self._hold_open()
        elif not path.is_file():
            raise NoLedgerYet(f"there is no ledger at {path}: `intfedsv run` makes one")
        self._reach_current_format(create)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent snapshot. In WAL mode it never blocks a writer."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection
            connection.commit()

    def shrink(self) -> None:
        with self._explained(), closing(self._connect()) as connection:
            connection.execute("VACUUM")

    def close(self) -> None:
        """Move everything into the one file, so that a copy of it is complete."""
        if self._writer is None:
            return
        with self._explained(), closing(self._writer) as connection:
            self._writer = None
            _, logged, moved = connection.execute("PRAGMA wal_checkpoint(FULL)").fetchone()
        if moved < logged:
            log.warning("A reader holds %s open: close it before you copy the file", self.path)

    def _hold_open(self) -> None:
        try:
            self.path.touch()  # unlike SQLite, this lets the umask grant the group write access
        except OSError as error:
            raise IntFedSVError(f"cannot write {self.path}: {error.strerror}") from error
        with self._explained():
            # While this stays open, no reader is the last to close and takes the lock to tidy up.
            self._writer = self._connect()
            self._writer.execute("PRAGMA journal_mode = WAL")
            self._writer.execute("SELECT count(*) FROM sqlite_schema").fetchall()

    def _connect(self) -> sqlite3.Connection:
        if os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK):
            access = "mode=rw"
        else:
            # Without a log beside it no server has it open, and none can be made here.
            access = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        connection = sqlite3.connect(
            f"{self.path.absolute().as_uri()}?{access}",
            uri=True,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        for pragma in ("foreign_keys = ON", "synchronous = FULL", "trusted_schema = OFF"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with self._explained(), self._engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, SafetensorError, json.JSONDecodeError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            raise IntFedSVError(f"{self.path} {_FAILURES.get(code, _DAMAGED)} ({cause})") from error

    def _reach_current_format(self, create: bool) -> None:
        with self.reading() as connection:
            tables = inspect(connection).get_table_names()
            found = None
            if "alembic_version" in tables:
                query = "SELECT version_num FROM alembic_version"
                found = connection.exec_driver_sql(query).scalar()
        if found == FORMAT:
            return
        if found is None and (tables or not create):
            kind = IntFedSVError if tables else NoLedgerYet
            raise kind(f"{self.path} holds no runs of IntFedSV")
        if found and not any(file.name.startswith(f"{found}_") for file in _migration_files()):
            raise IntFedSVError(
                f"{self.path} has format {found!r}, from a newer IntFedSV: upgrade to read it"
            )
        self._upgrade()

    def _upgrade(self) -> None:
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, FORMAT)


def _migration_files() -> Iterator[Path]:
    return (MIGRATIONS / "versions").glob("*.py")

"""Opens the SQLite file, and explains its failures. Only a write opens it for writing."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError
from sqlalchemy import Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ...common.errors import IntFedSVError
from ...common.private_files import touch_private
from .live_copy import is_taken, live_path, taken_in
from .records import FORMAT
from .versions import FORMATS, migrate, stored_format

log = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 30.0
READ_ATTEMPTS = 5


_KEPT = "every finished round is kept"
_DAMAGED = "is damaged or is no ledger: restore it from a copy"
_TAKEN = (
    "is with a server in a container, until that ends or is started again and stopped: "
    "meanwhile, ask there, with `docker compose exec reports`"
)
_FAILURES = {
    sqlite3.SQLITE_ERROR: f"has other tables than expected, or SQLite {sqlite3.sqlite_version} "
    "is too old for it",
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
        self._readers = create_engine(
            "sqlite://", creator=self._connect_to_read, poolclass=NullPool
        )
        self._writers = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)
        self._held: sqlite3.Connection | None = None
        with ExitStack() as stack:
            if create:
                self._make(stack.enter_context(taken_in(path)))
            else:
                self._require_file()
            stack.callback(self._stop_writing)
            self._check_format(create)
            if create:
                self._open_for_writing()
            self.close = stack.pop_all().close

    @property
    def _file(self) -> Path:
        return live_path(self.path)

    def read[Result](self, query: Callable[[Connection], Result]) -> Result:
        """Asks one consistent snapshot, and never blocks a writer."""
        for attempts_left in reversed(range(READ_ATTEMPTS)):
            _, logged, _ = before = self._state()
            try:
                with self._explained(), self._readers.connect() as connection:
                    connection.exec_driver_sql("BEGIN")
                    result = query(connection)
            except IntFedSVError:
                if self._state() == before or not attempts_left:
                    raise
            else:
                if logged or self._state() == before:  # without a log, it was read without locks
                    return result
        raise IntFedSVError(f"{self.path} keeps changing while it is read: try again")

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        if self._held is None:
            self._open_for_writing()
        with self._explained(), self._writers.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def shrink(self) -> None:
        with self._explained(), closing(self._connect()) as connection:
            connection.execute("VACUUM")

    def _stop_writing(self) -> None:
        """Move everything into the one file, so that a copy of it is complete."""
        if self._held is None:
            return
        with self._explained(), closing(self._held) as connection:
            self._held = None
            _, logged, moved = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if moved < logged:
            log.warning("A reader holds %s open: close it before you copy the file", self.path)

    def _make(self, file: Path) -> None:
        try:
            touch_private(file)
        except OSError as error:
            raise IntFedSVError(f"cannot write {file}: {error.strerror}") from error

    def _require_file(self) -> None:
        try:
            found = self._file.is_file()
        except OSError as error:
            raise IntFedSVError(f"{self.path} {_FAILURES[sqlite3.SQLITE_CANTOPEN]}") from error
        if not found and is_taken(self.path):
            raise NoLedgerYet(f"{self.path} {_TAKEN}")
        if not found:
            raise NoLedgerYet(f"there is no ledger at {self.path}: `intfedsv run` makes one")

    def _check_format(self, create: bool) -> None:
        query = "SELECT count(*) FROM sqlite_master"
        found, tables = self.read(lambda c: (stored_format(c), c.exec_driver_sql(query).scalar()))
        if found is None and (tables or not create):
            kind = IntFedSVError if tables else NoLedgerYet
            raise kind(f"{self.path} holds no runs of IntFedSV")
        if found and found not in FORMATS:
            raise IntFedSVError(
                f"{self.path} has format {found!r}, from a newer IntFedSV: upgrade to read it"
            )

    def _open_for_writing(self) -> None:
        # The first release let everyone read it; only its owner can mend that.
        with suppress(OSError):
            self._file.chmod(self._file.stat().st_mode & ~0o007)
        with self._explained():
            # While this stays open, the log stays, and tells readers that they need locks.
            self._held = self._connect()
            self._held.execute("PRAGMA journal_mode = WAL")
            self._held.execute("SELECT count(*) FROM sqlite_master").fetchall()
        with self.writing() as connection:
            if stored_format(connection) != FORMAT:
                migrate(connection, FORMAT)

    def _state(self) -> list[int]:
        """When the file, its write-ahead log and the log's index last changed; 0 if missing."""
        file, times = self._file.resolve(), [0, 0, 0]
        for place, suffix in enumerate(("", "-wal", "-shm")):
            with suppress(FileNotFoundError):
                times[place] = Path(f"{file}{suffix}").stat().st_mtime_ns or 1
        return times

    def _connect_to_read(self) -> sqlite3.Connection:
        """It changes no file, so it does no harm even where its locks do not reach the server."""
        _, logged, indexed = self._state()
        if logged and not indexed:  # a copy may lack the index; SQLite then makes one in memory
            with suppress(OSError):
                touch_private(Path(f"{self._file.resolve()}-shm"))
        return self._open("mode=ro&readonly_shm=1" if logged else "mode=ro&immutable=1")

    def _connect(self) -> sqlite3.Connection:
        if is_taken(self.path) and self._file == self.path:  # the write would be lost
            raise IntFedSVError(f"{self.path} {_TAKEN}")
        if not os.access(self._file, os.W_OK):  # SQLite would make a log before it found that out
            raise IntFedSVError(f"{self.path} {_FAILURES[sqlite3.SQLITE_READONLY]}")
        return self._open("mode=rw")

    def _open(self, access: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self._file.absolute().as_uri()}?{access}",
            uri=True,
            timeout=LOCK_WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        for pragma in ("foreign_keys = ON", "synchronous = FULL", "trusted_schema = OFF"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, SafetensorError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            raise IntFedSVError(f"{self.path} {_FAILURES.get(code, _DAMAGED)} ({cause})") from error

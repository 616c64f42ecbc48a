"""Writes a run's files into its own folder, and copies the latest run's beside the ledger."""

import hashlib
from pathlib import Path
from typing import Any

from ...common.errors import IntFedSVError
from ...common.private_files import write_private
from ..ledger import MODEL_FILE, Ledger, RunRecord
from ..settlement.shares import RULE_VERSION
from ..settlement.terms import Terms
from .formats import FORMATS
from .model import Report
from .run_report import report_on_run

RULE = str(RULE_VERSION)


def publish(ledger: Ledger, run: RunRecord) -> None:
    """A run that the ledger has closed never changes: only its lost files are written again."""
    closed = _is_closed(ledger, run)
    if closed and run.published.rule != RULE:  # today's rule would give other shares
        return
    report = report_on_run(run, Terms.of(run.config))
    files = {f"report.{kind}": render(report).encode() for kind, render in FORMATS.items()}
    if not closed:
        ledger.put_results(run.id, result_rows(report), RULE)
    write_run_files(ledger, run, files)
    # A finished run's model and reports stay beside the ledger until the next one is finished.
    if run.finished and is_newest(ledger, run):
        _copy_beside_ledger(ledger, run, list(ledger.run(run.id).published.files))
    elif not run.finished and not (ledger.folder / MODEL_FILE).exists():
        _copy_beside_ledger(ledger, run, list(files))


def is_newest(ledger: Ledger, run: RunRecord) -> bool:
    return not any(other.finished and other.id > run.id for other in ledger.runs())


def result_rows(report: Report) -> list[dict[str, Any]]:
    figures = {"lower", "upper", "midpoint", "gain", "share"}
    return [
        client.model_dump(include=figures | {"worth", "share_lower", "share_upper", "alone"})
        | {"client": client.name, "flags": " ".join(client.flags)}
        | {"estimated": report.estimate is not None}
        for client in report.clients
    ]


def _is_closed(ledger: Ledger, run: RunRecord) -> bool:
    """`run.finished` does not tell: it is also set for the last report before closing."""
    return any(stored.id == run.id and stored.finished for stored in ledger.runs())


def write_run_files(ledger: Ledger, run: RunRecord, files: dict[str, bytes]) -> None:
    folder, closed = ledger.folder_of("run", run.id), _is_closed(ledger, run)
    for name, data in files.items():
        if not (closed and (folder / name).exists()):
            write_file(folder / name, data)
    if not closed:
        ledger.note_files(run.id, {name: hashlib.sha256(files[name]).hexdigest() for name in files})


def _copy_beside_ledger(ledger: Ledger, run: RunRecord, names: list[str]) -> None:
    source = ledger.folder_of("run", run.id)
    for stale in ledger.folder.glob("adapter/**/adapter_*.*"):  # an earlier run's, of a peft model
        stale.unlink()
    for name in names:
        if (source / name).exists():
            write_file(ledger.folder / name, (source / name).read_bytes())


def write_file(path: Path, data: bytes) -> None:
    try:
        write_private(path, data)
    except OSError as error:
        raise IntFedSVError(
            f"cannot write {path}: {error.strerror}. Mend that and resume; "
            "every finished round is kept"
        ) from error

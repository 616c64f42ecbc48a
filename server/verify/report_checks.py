"""Checks that what was written of a run is what the ledger gives.

A file must have the digest that the run was closed with. That shows that it has not changed, not
that it was ever true, so its figures are also worked out again.
"""

import csv
import hashlib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...common.errors import IntFedSVError
from ...tasks.state import encode
from ..ledger import MODEL_FILE, Ledger, RunRecord
from ..ledger.records import FIRST_FORMAT
from ..reports.files import RULE, is_newest, result_rows
from ..reports.formats import FORMATS, as_csv
from ..reports.model import Report
from .saved_model import check_saved_model, stored_model

# What every release works out alike, and what depends on the share rule. Words may change freely.
OF_RUN = ("id", "name", "finished", "initial_score", "final_score", "chain_head", "seal")
VALUES = ("name", "lower", "upper", "midpoint", "gain", "amount", "examples", "examples_confirmed")
BY_RULE = ("share", "flags", "worth", "share_lower", "share_upper", "alone")

REPORTS = [f"report.{kind}" for kind in FORMATS]
EMBEDDED = re.compile(r'<script type="application/json" id="data">(.*?)</script>', re.DOTALL)


def check_unfinished(ledger: Ledger, run: RunRecord) -> Iterator[str]:
    """Its reports may lag behind the ledger, but can never be ahead of it."""
    yield from _altered_views(ledger)
    if len(run.rounds) >= run.config.federation.rounds:
        yield "it has all of its rounds, but is not closed: wait for the server, or resume the run"
    if (ledger.folder_of("run", run.id) / MODEL_FILE).exists():
        yield "it is marked as unfinished, but has a final model"


def check_reports(ledger: Ledger, run: RunRecord, report: Report) -> Iterator[str]:
    """The views, and whichever of the run's files lie beside the ledger."""
    yield from _altered_views(ledger)
    if report.pending_rounds:
        yield f"round {report.pending_rounds[0]} passes the threshold but has no utilities"
    stored = {row["client"]: row for row in run.published.results}
    expected = report if run.published.rule == RULE else _with_stored_shares(report, stored)
    computed = {row["client"]: row | {"run_id": run.id} for row in result_rows(expected)}
    yield from differences("the contributions view", stored, computed)
    total = sum(client.share for client in expected.clients)
    if total and not math.isclose(total, 1):
        yield f"the contributions view: its shares sum to {total:g}"
    # The first release put a run's files beside the ledger even before it was finished.
    on_top = (
        ledger.runs()[-1].id == run.id if run.format == FIRST_FORMAT else is_newest(ledger, run)
    )
    for folder in [ledger.folder_of("run", run.id), *[ledger.folder] * on_top]:
        for name in dict.fromkeys([*REPORTS, MODEL_FILE, *run.published.files]):
            if (data := read_if_there(path := folder / name)) is None:
                continue
            if name in REPORTS:
                yield from _check_report(path, data, expected)
            elif name == MODEL_FILE:
                yield from check_saved_model(path, data, ledger, run)
            digest = hashlib.sha256(data).hexdigest()
            if run.published.files.get(name, digest) == digest:
                continue
            if name != MODEL_FILE or data != encode(stored_model(ledger, run)):  # as `prune` writes
                yield f"{path} has changed since it was written"


def read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise IntFedSVError(f"{path} cannot be read: {error.strerror}") from error


def differences(place: str, found: Any, expected: Any) -> Iterator[str]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in expected | found:
            yield from differences(f"{place}, {key}", found.get(key), expected.get(key))
    elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        for index, (one, other) in enumerate(zip(found, expected, strict=True)):
            name = other.get("name", index) if isinstance(other, dict) else index
            yield from differences(f"{place}, {name}", one, other)
    elif found != expected and not (
        isinstance(found, float)
        and isinstance(expected, float)
        and math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-7)
    ):
        yield f"{place}: it says {found!r:.80}, but the ledger gives {expected!r:.80}"


def _altered_views(ledger: Ledger) -> Iterator[str]:
    return (f"the view {name} is missing or redefined" for name in ledger.altered_views())


def _with_stored_shares(report: Report, stored: dict[str, dict[str, Any]]) -> Report:
    clients = []
    for client in report.clients:
        written = {key: stored.get(client.name, {}).get(key) for key in BY_RULE}
        written |= {"share": written["share"] or 0.0, "flags": (written["flags"] or "").split()}
        clients.append(client.model_copy(update=written))
    return report.model_copy(update={"clients": clients})


def _check_report(path: Path, data: bytes, report: Report) -> Iterator[str]:
    kind = path.suffix[1:]
    try:
        text = data.decode()
        if kind == "csv":
            yield from differences(str(path), _cells(text), _cells(as_csv(report)))
        else:
            written = json.loads(text if kind == "json" else EMBEDDED.findall(text)[0])
            expected = report.model_dump(mode="json")
            yield from differences(str(path), _figures(written), _figures(expected))
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error) as error:
        yield f"{path} cannot be read: {error!r}"


def _figures(report: dict[str, Any]) -> dict[str, Any]:
    keys = (*VALUES, *BY_RULE, "round_values", "round_gains", "class_gains", "nodes")
    return {
        "run": {key: report["run"][key] for key in OF_RUN},
        "clients": [{key: client.get(key) for key in keys} for client in report["clients"]],
        "scores": [record["score"] for record in report["rounds"]],
        **{key: report[key] for key in ("discount", "threshold", "budget", "valued_rounds")},
    }


def _cells(text: str) -> list[dict[str, Any]]:
    rows = csv.DictReader(text.splitlines())
    return [{key: _number_or_text(row.get(key, "")) for key in VALUES + BY_RULE} for row in rows]


def _number_or_text(cell: Any) -> Any:
    try:
        return cell if math.isnan(float(cell)) else float(cell)
    except TypeError, ValueError:
        return cell

"""Commands that read a ledger or a table."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ..common.errors import IntFedSVError
from . import options
from .options import Format
from .terminal import print_table

if TYPE_CHECKING:
    from ..server.ledger import Ledger, RunRecord, RunSummary
    from ..server.reports import Report, Terms


def report(
    folder: options.Folder = options.RUNS,
    run: options.WhichRun = None,
    output: options.OutputFormat = Format.table,
    discount: options.Discount = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    shares: options.SharesFrom = None,
    coalitions: options.Coalitions = None,
    overrides: options.TaskOverrides = None,
) -> None:
    """Show what each client contributed. A lower threshold or more coalitions evaluate the rest."""
    from ..server.ledger import Ledger
    from ..server.reports.run_report import report_on_run
    from ..server.settlement.terms import Terms

    with Ledger(folder) as ledger:
        record = ledger.run(run)
        changes = {"discount": discount, "threshold": threshold, "shares": shares}
        terms = Terms.of(record.config, budget=budget, coalitions=coalitions, **changes)
        if threshold is not None or coalitions is not None:
            record = _evaluated(ledger, record, terms, overrides)
    show(report_on_run(record, terms), output)


def utilities(
    folder: options.Folder = options.RUNS,
    run: options.WhichRun = None,
    threshold: options.Threshold = None,
    coalitions: options.Coalitions = None,
    overrides: options.TaskOverrides = None,
) -> None:
    """Print the coalitions' utilities, round by round, as CSV."""
    from ..server.game.game import Game
    from ..server.ledger import Ledger
    from ..server.reports.tables import write_table
    from ..server.settlement.terms import Terms

    with Ledger(folder) as ledger:
        record = ledger.run(run)
        terms = Terms.of(record.config, threshold=threshold, coalitions=coalitions)
        if threshold is not None or coalitions is not None:
            record = _evaluated(ledger, record, terms, overrides)
    write_table(Game(record, terms.coalitions).table, text := io.StringIO())
    _write(text.getvalue())


def value(
    table: Annotated[Path, Argument(help="CSV: round,coalition,utility or coalition,lower,upper.")],
    output: options.OutputFormat = Format.table,
    discount: options.Discount = None,
    threshold: options.Threshold = None,
    budget: options.Budget = None,
    shares: options.SharesFrom = None,
) -> None:
    """Value the clients of a utility table."""
    from ..common.settings import Config
    from ..server.reports.table_report import report_on_table
    from ..server.reports.tables import read_table
    from ..server.settlement.terms import Terms

    terms = Terms.of(Config(), budget=budget, discount=discount, threshold=threshold, shares=shares)
    show(report_on_table(read_table(table), terms), output)


def runs(
    folder: options.Folder = options.RUNS, output: options.OutputFormat = Format.table
) -> None:
    """List the runs in a ledger."""
    import json
    from dataclasses import asdict, astuple, fields

    from ..server.ledger import Ledger, RunSummary
    from ..server.reports.formats import csv_text

    with Ledger(folder) as ledger:
        found = ledger.runs()
    if output is Format.json:
        _write(json.dumps([asdict(run) for run in found], indent=2, ensure_ascii=False) + "\n")
    elif output is Format.csv:
        header = [field.name for field in fields(RunSummary)]
        _write(csv_text(header, map(astuple, found)))
    elif output is Format.html:
        raise IntFedSVError("`intfedsv serve` shows the runs as a page")
    else:
        rows = (
            [
                *(str(run.id), run.name, run.task, run.started_at, str(run.clients)),
                *(f"{run.rounds} of {run.planned_rounds}", f"{run.metric} {run.score:.4f}"),
                _state(ledger, run),
            ]
            for run in found
        )
        header = ["id", "name", "task", "started", "clients", "rounds", "score", "state"]
        print_table(header, rows, text={"name", "task", "started", "state"})


def show(report: Report, output: Format) -> None:
    from ..server.reports.formats import FORMATS
    from .report_table import print_report

    if output is Format.table:
        print_report(report)
    else:
        _write(FORMATS[output](report))


def _state(ledger: Ledger, run: RunSummary) -> str:
    from ..server.ledger.heartbeat import is_running

    if run.finished:
        return "pruned" if run.pruned else "finished"
    return f"unfinished, {'running' if is_running(ledger.folder, run.id) else 'stopped'}"


def _write(text: str) -> None:
    """What programs read is UTF-8, whatever the terminal's encoding."""
    sys.stdout.buffer.write(text.encode())


def _evaluated(
    ledger: Ledger, run: RunRecord, terms: Terms, overrides: list[str] | None
) -> RunRecord:
    """The run with every round past the threshold evaluated. Only if some lack is code loaded."""
    from ..server.game.game import Game

    game = Game(run, terms.coalitions)
    missing = [r for r in game.rounds_to_value(terms.threshold)[0] if not game.is_evaluated(r)]
    if not missing:
        return run
    from ..server.scoring.evaluators import value_again

    value_again(ledger, game, missing, overrides or ())
    return ledger.run(run.id)

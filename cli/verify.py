"""Commands for a run that is over: checking it, and making it small."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

from ..common.errors import IntFedSVError
from ..common.logs import printable
from . import options

if TYPE_CHECKING:
    from ..server.verify.check import Check


def verify(
    folder: options.Folder = options.RUNS,
    run: options.WhichRun = None,
    sample: Annotated[int, Option(min=1, help="Coalitions to score again in each round.")] = 8,
    everything: Annotated[bool, Option("--all", help="Score every coalition again.")] = False,
    evaluate: Annotated[
        bool, Option(help="Without evaluation, no code of the task is loaded.")
    ] = True,
    digests: Annotated[
        list[str] | None, Option("--digest", help="From a client's log: it must be in the run.")
    ] = None,
    overrides: options.TaskOverrides = None,
    statement: Annotated[
        Path | None, Option(metavar="FILE", help="Check a member's statement; it needs no ledger.")
    ] = None,
    receipts: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="A client's --state folder. Default: ./state, if it is one."),
    ] = None,
    operator: Annotated[
        str | None, Option(metavar="KEY", help="The key that must have signed the statement.")
    ] = None,
) -> None:
    """Check a run's hash chain, models, utilities, reports and settlements, or one statement."""
    if statement:
        _verify_statement(statement, receipts, operator)
        return
    if receipts or operator:
        raise IntFedSVError("--receipts and --operator go with --statement")
    from ..server.ledger import Ledger
    from ..server.verify.audit import Audit

    with Ledger(folder) as ledger:
        audit = Audit(ledger, run)
        checks = audit.checks(
            digests or (), evaluate, None if everything else sample, overrides or ()
        )
        passed = [_passes(check) for check in checks]
    if not all(passed):
        raise IntFedSVError(f"{audit.run.name} fails verification")
    print(f"chain head {audit.run.head}\nseal       {audit.seal}")


def prune(
    folder: options.Folder = options.RUNS,
    run: options.WhichRun = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete a finished run's tensors. Its scores, reports and final model stay."""
    from ..server.ledger import Ledger
    from ..server.verify.saved_model import restore_model

    with Ledger(folder) as ledger:
        record = ledger.run(run)
        if not record.finished:
            raise IntFedSVError(f"{record.name} is unfinished, and could not be resumed if pruned")
        if not yes:
            question = f"{record.name} can then never be evaluated or fully verified again. Prune?"
            confirm(printable(question), abort=True, err=True)
        restore_model(ledger, record)
        before = ledger.path.stat().st_size
        ledger.prune(record.id)
    after = ledger.path.stat().st_size
    print(f"{ledger.path} went from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB")


def _verify_statement(path: Path, folders: list[Path] | None, operator: str | None) -> None:
    from ..common.protocol import STATE_FOLDER
    from ..common.receipts import RECEIPTS_FILE, read_receipts
    from ..server.verify.statement_checks import StatementFile

    found = StatementFile(path)
    folders = folders or [Path(STATE_FOLDER)] * Path(STATE_FOLDER, RECEIPTS_FILE).exists()
    receipts = [receipt for folder in folders for receipt in read_receipts(folder)]
    passed = [_passes(check) for check in found.checks(receipts, operator)]
    if not all(passed):
        raise IntFedSVError(f"{path} fails verification: do not rely on it")
    statement, terms = found.statement, found.terms
    amount = terms.money(statement.minor_units)
    print(printable(f"Settlement {terms.id} gives {statement.name} {amount}."))
    print(f"seal           {found.seal}\noperator's key {terms.operator}")


def _passes(check: Check) -> bool:
    verdict = "FAILED" if check.faults else "skipped" if check.skipped else "ok"
    print(f"{verdict:<8} {printable(check.name)}", flush=True)
    for line in (*check.faults, *check.notes):
        print(f"         {printable(line)}", flush=True)
    return not check.faults

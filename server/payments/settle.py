"""Checks that runs may be settled, and records the settlement under one signed seal."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from ...common.amounts import read_amount
from ...common.errors import IntFedSVError
from ...common.scores import shown_metric, shown_score
from ..ledger import Ledger, RunRecord
from ..reports.files import RULE
from ..reports.model import Report
from ..reports.run_report import report_on_run
from ..settlement.explanations import NO_UTILITIES
from ..settlement.signing import KEY_FILE, public_key
from ..settlement.terms import Terms
from .currencies import checked_currency, decimals_of, exact_amount
from .documents import SettledRun, Settlement, SettlementTerms, Statement
from .listing import list_settlements
from .orders import Order, checked_reason, decisions_of
from .payout_files import write_missing_files
from .sealing import sealed
from .statements import ValuedRun, in_one_unit, statements_of

log = logging.getLogger(__name__)


def prepare(ledger: Ledger, order: Order) -> tuple[SettlementTerms, list[Statement]]:
    """The settlement that the order asks for. Nothing is recorded yet."""
    earlier = list_settlements(ledger)
    old = _corrected(earlier, order)
    currency = checked_currency(order.currency) if order.currency else old and old.currency
    decimals = decimals_of(currency)
    if not (budget := read_amount(order.budget, decimals)):
        raise IntFedSVError("the budget is zero, so there is nothing to settle")
    wanted = order.runs or ([run.id for run in old.runs] if old else [None])
    runs = sorted({run.id: run for run in map(ledger.run, wanted)}.values(), key=lambda run: run.id)
    for run in runs:
        _require_open(ledger, run, [one for one in earlier if one is not old])

    changes = {"shares": order.shares, "discount": order.discount, "threshold": order.threshold}
    terms = [Terms.of(run.config, **changes) for run in runs]
    reports = list(map(report_on_run, runs, terms, strict=True))
    decisions = decisions_of(order, reports)
    decided = {"cleared": frozenset(decisions.cleared), "withheld": frozenset(decisions.withheld)}
    valued = [
        ValuedRun(run, report, report_on_run(run, replace(own, **decided)))
        for run, own, report in zip(runs, terms, reports, strict=True)
    ]
    _require_payable(runs, [one.report for one in valued], basis_given=order.shares is not None)
    valued = in_one_unit(valued)
    comparable = old and old.currency == currency
    replaced = {one.name: one.minor_units for one in old.payments} if old and comparable else None
    statements = statements_of(valued, decisions, budget, decimals, replaced)
    _require_distinct([statement.name for statement in statements])
    if any(run.closing for run in runs) and not (ledger.folder / KEY_FILE).exists():
        log.warning(
            "%s is missing, so a new key signs, which the members' receipts will refuse: "
            "restore it, and correct this settlement",
            ledger.folder / KEY_FILE,
        )
    return SettlementTerms(
        id=ledger.free_id("settlement", earlier[-1].id if earlier else 0),
        settled_at=datetime.now(UTC).isoformat(timespec="seconds"),
        runs=[_settled_run(one.run, one.report) for one in valued],
        basis=reports[0].shares_from,
        rule=RULE,
        budget=float(exact_amount(budget, decimals)),
        currency=currency,
        decimals=decimals,
        corrects=order.corrects,
        correction=checked_reason(order.reason, "a correction") if old else None,
        previous=earlier[-1].seal if earlier else None,
        operator=public_key(ledger.folder),
    ), statements


def record(ledger: Ledger, terms: SettlementTerms, statements: Sequence[Statement]) -> str:
    """Returns the seal. The ledger comes first, since the files can be written again from it."""
    settlement = sealed(ledger.folder, terms, statements)
    ledger.add_settlement(settlement)
    write_missing_files(ledger, settlement)
    return settlement.seal


def _corrected(earlier: Sequence[Settlement], order: Order) -> Settlement | None:
    if order.corrects is None:
        if order.reason is not None:
            raise IntFedSVError("--reason goes with --corrects; --clear and --withhold hold theirs")
        return None
    old = next((one for one in earlier if one.id == order.corrects), None)
    if old is None:
        raise IntFedSVError(f"there is no settlement {order.corrects} to correct")
    if old.corrected_by:
        raise IntFedSVError(
            f"settlement {old.id} was corrected by settlement {old.corrected_by}: correct that one"
        )
    return old


def _require_open(ledger: Ledger, run: RunRecord, others: Sequence[Settlement]) -> None:
    if not run.finished:
        raise IntFedSVError(f"{run.name} is unfinished: resume it, or name another run with --run")
    for other in others:
        if not other.corrected_by and any(one.id == run.id for one in other.runs):
            (stored,) = (one for one in ledger.settlements() if one.id == other.id)
            write_missing_files(ledger, stored)
            raise IntFedSVError(
                f"{run.name} is settled already, in {ledger.folder_of('settlement', other.id)}: "
                f"to replace that, give --corrects {other.id} and --reason"
            )


def _require_payable(
    runs: Sequence[RunRecord], reports: Sequence[Report], basis_given: bool
) -> None:
    for run, report in zip(runs, reports, strict=True):
        if report.pending_rounds:
            raise IntFedSVError(
                f"{run.name} has rounds that pass the threshold but are not evaluated: "
                "`intfedsv report` with the same --threshold evaluates them"
            )
        if report.verdict and report.verdict.kind == "cannot_tell" and not basis_given:
            raise IntFedSVError(
                f"{run.name} cannot tell whether the model improved, so its shares may be chance: "
                "agree on a basis and give it, such as --shares examples"
            )
    if len(bases := {report.shares_from for report in reports}) > 1:
        raise IntFedSVError(
            f"these runs pay by {' and by '.join(sorted(bases))}, which cannot be added: "
            "give one basis with --shares, or settle them apart"
        )
    units = {
        report.basis_used if report.basis_used in NO_UTILITIES else run.header.metric
        for run, report in zip(runs, reports, strict=True)
    }
    if len(units) > 1:
        raise IntFedSVError(
            f"earnings in {' and in '.join(sorted(units))} cannot be added: settle the runs apart"
        )


def _require_distinct(names: Sequence[str]) -> None:
    """Two spellings across runs are likely one member, and some disks would give them one file."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(unicodedata.normalize("NFC", name.casefold()), name)
        if other != name:
            raise IntFedSVError(f"{other!r} and {name!r} may be one member: settle the runs apart")


def _settled_run(run: RunRecord, report: Report) -> SettledRun:
    return SettledRun(
        id=run.id,
        name=run.name,
        digest=run.digest,
        parent=report.run and report.run.parent,
        chain_head=run.head,
        seal=report.run.seal if report.run else "",
        discount=report.discount,
        threshold=report.threshold,
        basis=report.basis,
        verdict=report.verdict.sentence if report.verdict else None,
        estimate=report.estimate.sentence if report.estimate else None,
        metric=shown_metric(run.header.metric),
        higher_is_better=run.header.higher_is_better,
        rounds=len(run.rounds),
        initial_score=shown_score(run.header.metric, run.header.initial_score),
        final_score=shown_score(run.header.metric, run.latest_score),
    )

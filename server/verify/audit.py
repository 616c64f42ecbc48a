"""All the checks of a stored run, in their order."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from ..game.panel import is_by_members
from ..ledger import Ledger
from ..ledger.chain import chain_faults, first_link
from ..reports.files import RULE
from ..reports.model import Report
from ..reports.run_report import report_on_run
from ..scoring.evaluators import evaluator_for
from ..scoring.scorer import BY_FUNCTION
from ..settlement.terms import Terms
from . import report_checks, run_checks
from .check import Check
from .settlement_checks import check_settlements


class Audit:
    def __init__(self, ledger: Ledger, wanted: str | None) -> None:
        self._ledger = ledger
        self.run = ledger.unchecked_run(wanted)

    @property
    def seal(self) -> str:
        return self._report.run.seal if self._report.run else ""

    def checks(
        self, digests: Sequence[str], evaluate: bool, sample: int | None, overrides: Sequence[str]
    ) -> Iterator[Check]:
        ledger, run = self._ledger, self.run
        yield (chain := Check.of("hash chain", chain_faults(run)))
        if first_link(run.header) != run.digest:
            yield Check("the rest: it all depends on the settings", skipped=True)
            return
        if run.pruned:
            yield Check.of("final model", run_checks.check_pruned(ledger, run))
            yield Check("models and utilities: the run was pruned", skipped=True)
        else:
            yield (models := Check.of("updates and models", run_checks.check_models(ledger, run)))
            if (strategy := run.config.federation.strategy) != "fedavg":
                yield Check(f"making each global model again: {strategy} made them", skipped=True)
            if run.header.validation == BY_FUNCTION:
                yield Check("utilities: only the app has the function that gave them", skipped=True)
            elif is_by_members(run):
                yield Check("utilities: only the members have the data to score them", skipped=True)
            elif evaluate and not models.faults:
                name = f"utilities ({'a sample' if sample else 'all'})"
                yield Check.of(name, self._utilities(sample, overrides))
            else:
                yield Check("utilities", skipped=True)
        if chain.faults:
            yield Check("reports: they rest on the chain", skipped=True)
            return
        if digests:
            yield Check.of("given digests", run_checks.check_receipts(run, self.seal, digests))
        yield from self._report_checks()
        settled = Check.of("settlements", check_settlements(ledger, run))
        if settled.faults or ledger.settlements():
            yield settled

    def _utilities(self, sample: int | None, overrides: Sequence[str]) -> Iterator[str]:
        evaluator = evaluator_for(self._ledger, self.run, overrides)
        yield from run_checks.check_utilities(self._ledger, self.run, evaluator, sample)
        # Another release may guess otherwise.
        if self.run.worth and self.run.published.rule == RULE:
            yield from run_checks.check_worth(self._ledger, self.run, evaluator)

    def _report_checks(self) -> Iterator[Check]:
        ledger, run = self._ledger, self.run
        if not run.finished:
            yield Check.of("progress", report_checks.check_unfinished(ledger, run))
            yield Check("reports: the run is unfinished", skipped=True)
            return
        yield Check.of("reports", report_checks.check_reports(ledger, run, self._report))
        if run.published.rule != RULE:
            yield Check(
                "working out the shares and flags again: another release's rule gave them, so "
                "they were only compared between the view and the reports",
                skipped=True,
            )

    @cached_property
    def _report(self) -> Report:
        return report_on_run(self.run, Terms.of(self.run.config))

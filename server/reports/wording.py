"""A report in words. They travel in its JSON, and the page and the terminal only show them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from pydantic import Field

from ...common.json_model import JsonModel
from ...common.numbers import counted, listed, round_ranges, score_text
from ..settlement.explanations import NO_UTILITIES

if TYPE_CHECKING:
    from .model import Report

RANGED = (
    "A share is an estimate. Its likely range allows for the estimate's own error, and for chance "
    "in training and, where that can be measured, in the choice of validation examples."
)
UNRANGED = "These shares have no range, so nothing shows whether a difference between two is real."
UNMEASURED = "These shares measure nothing, and do not say how useful a member's data was."


class Remark(JsonModel):
    client: str
    flag: str | None = Field(default=None, description="Null in a reason for the member's share")
    sentence: str

    def __str__(self) -> str:
        return f"{self.client}{f', {self.flag}' if self.flag else ''}: {self.sentence}"


class Wording(JsonModel):
    headline: str
    badges: list[str] = Field(description="The run's state, and what is only an estimate")
    caveat: str = Field(description="What goes beside a figure; empty if it is exact and final")
    notices: list[str] = Field(description="What to know before reading the figures")
    certainty: str | None = Field(description="How sure the shares are, and who can be told apart")
    own_models: str | None = Field(description="Whether the shared model beats each member's own")
    scorers: str | None = Field(description="How far the shares rest on one member's scores")
    flagged: str = Field(description="Who is flagged")
    remarks: list[Remark] = Field(description="Each flag, and each reason for a reduced share")
    valued_rounds: str
    terms: list[str] = Field(description="The settings and inputs that the figures rest on")

    @classmethod
    def of(cls, report: Report) -> Self:
        notices = [report.estimate.sentence] if report.estimate else []
        if not report.has_values:
            notices.append("No round has been valued yet, so there are no shares.")
        return cls(
            headline=_headline(report),
            badges=list(_badges(report)),
            caveat=report.status.removeprefix("exact").strip(),
            notices=notices + report.notes,
            certainty=_certainty(report),
            own_models=_own_models(report),
            scorers=_scorers(report),
            flagged=listed([client.name for client in report.clients if client.flags]),
            remarks=list(_remarks(report)),
            valued_rounds=_valued_rounds(report.valued_rounds),
            terms=list(_terms(report)),
        )


def flag_label(flag: str) -> str:
    return "rejected" if flag == "invalid" else flag.replace("_", " ")


def _headline(report: Report) -> str:
    if not (run := report.run):
        return f"A utility table of {counted(len(report.clients), 'member')}."
    direction = "" if run.higher_is_better else " Lower is better."
    return (
        f"{run.name} ({run.task}): {run.metric} went from {score_text(run.initial_score)} to "
        f"{score_text(run.final_score)} in {counted(len(report.rounds), 'round')}.{direction}"
    )


def _valued_rounds(numbers: list[int]) -> str:
    if len(numbers) == 1:  # "Valued rounds: 1" would read as a count
        return f"Only round {numbers[0]} was valued."
    return f"Valued rounds: {round_ranges(numbers)}."


def _badges(report: Report) -> Iterator[str]:
    if run := report.run:
        progress = f"Unfinished: round {len(report.rounds)} of {run.planned_rounds}"
        yield "Finished" if run.finished else progress
    if report.pending_rounds:
        yield "Incomplete"
    if report.estimate:
        yield f"Estimated: {report.estimate.mode}"


def _certainty(report: Report) -> str | None:
    if not any(client.share for client in report.clients):
        return None
    if report.basis_used in NO_UTILITIES:
        return UNMEASURED
    if all(client.share_lower == client.share_upper for client in report.clients):
        return UNRANGED
    return f"{report.distinction or ''} {RANGED}".strip()


def _own_models(report: Report) -> str | None:
    scores = {client.name: client.alone for client in report.clients if client.alone is not None}
    if not ((run := report.run) and run.finished and scores):
        return None  # until its end, the shared model has had fewer rounds than theirs
    sign = 1 if run.higher_is_better else -1
    as_good = [name for name, own in scores.items() if sign * own >= sign * run.final_score]
    shared = f"With its {run.metric} of {score_text(run.final_score)}, the shared model"
    alone = "trained alone" + " from the earlier run's shared model" * bool(run.parent)
    if not as_good:
        return f"{shared} is better than every model that a member {alone}."
    return (
        f"{shared} is better than {len(scores) - len(as_good)} of the "
        f"{counted(len(scores), 'model')} that members {alone}. "
        f"{listed(as_good)} did as well or better alone."
    )


def _remarks(report: Report) -> Iterator[Remark]:
    for client in report.clients:
        for found in client.evidence:
            when = f" Rounds: {round_ranges(found.rounds)}." if len(found.rounds) > 1 else ""
            flag = flag_label(found.flag)
            yield Remark(client=client.name, flag=flag, sentence=found.sentence + when)
        for reason in dict.fromkeys(filter(None, [*client.reasons, client.note])):
            yield Remark(client=client.name, sentence=reason)


def _scorers(report: Report) -> str | None:
    if not report.scorers:
        return None
    moves = {s.name: s.largest_move for s in report.scorers if s.largest_move is not None}
    scored = "The members scored the models on their own test data."
    if not moves:
        return f"{scored} No scorer can be left out, so the shares rest on each one's word."
    name = max(moves, key=moves.__getitem__)
    return (
        f"{scored} Leaving out one scorer moves a share by at most {100 * moves[name]:.1f} "
        f"percentage points, and that is without {name}."
    )


def _terms(report: Report) -> Iterator[str]:
    if report.threshold is not None:
        yield f"A round is valued if it moves the utility by more than {report.threshold:g}."
    shaped = "and so the shares" if report.basis_used == "midpoint" else "but not these shares"
    yield f"The discount, {report.discount:g}, shapes the intervals, {shaped}."
    if report.run and not report.run.higher_is_better:
        yield f"A utility is the part of the initial {report.run.metric} that a model removes."
    if (rule := report.rule) and rule.selection == "by-value":
        yield "Clients were chosen for each round by their gains so far."
    if rule and rule.aggregation == "by-value":
        whom = "; ".join(f"{name} in {round_ranges(when)}" for name, when in rule.left_out.items())
        added = f"Aggregating by value added {score_text(rule.added)}, which is no member's gain."
        yield f"{added} It left out {whom or 'nobody'}."
    if declared := [client.name for client in report.clients if client.examples_confirmed is False]:
        whose = "each member" if len(declared) == len(report.clients) else ", ".join(declared)
        yield f"The number of examples is as declared by {whose}, unconfirmed."

"""Adds up each member's earnings over the settled runs, and says what only it may be told."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...common.errors import IntFedSVError
from ..ledger import RunRecord
from ..reports.model import ClientReport, Report
from ..settlement.explanations import NO_UTILITIES, Step
from ..settlement.shares import apportion
from .currencies import exact_amount
from .documents import Contribution, Delivery, Flag, Statement
from .orders import Decisions


@dataclass(frozen=True)
class ValuedRun:
    run: RunRecord
    undecided: Report  # it has every flag, also those that the operator clears
    report: Report


def in_one_unit(runs: list[ValuedRun]) -> list[ValuedRun]:
    """Where lower is better, a run's earnings are parts of its own initial score.

    To be added, they are all made parts of the first run's.
    """
    first, converted = runs[0].run.header.initial_score, runs[:1]
    for valued in runs[1:]:
        header, report = valued.run.header, valued.report
        if not header.higher_is_better and report.basis_used not in NO_UTILITIES:
            label, clients = f"As a part of the initial score of {runs[0].run.name}", []
            for client in report.clients:
                earned = client.earned * header.initial_score / first
                steps = [*client.steps, Step(label=label, value=earned)]
                clients.append(client.model_copy(update={"earned": earned, "steps": steps}))
            report = report.model_copy(update={"clients": clients})
        converted.append(replace(valued, report=report))
    return converted


def statements_of(
    runs: Sequence[ValuedRun],
    decisions: Decisions,
    budget: int,
    decimals: int,
    replaced: Mapping[str, int] | None,
) -> list[Statement]:
    """`replaced` has the amounts of the settlement that this one corrects."""
    parts: dict[str, list[tuple[ValuedRun, ClientReport]]] = {}
    for valued in runs:
        for client in valued.report.clients:
            parts.setdefault(client.name, []).append((valued, client))
    parts |= {name: [] for name in replaced or () if name not in parts}
    totals = {v.run.id: sum(client.earned for client in v.report.clients) for v in runs}
    if not (total := sum(totals.values())):
        why = [v.report.verdict.sentence for v in runs if v.report.verdict]
        raise IntFedSVError(" ".join(["nobody has a share, so there is nothing to settle.", *why]))
    earned = {name: sum(client.earned for _, client in parts[name]) for name in parts}
    amounts = apportion(earned, budget)

    def end_of_range(name: str, end: str) -> float | None:
        """Each run's end, weighed by the part of the budget that the run stands for."""
        ends = [(getattr(client, end), totals[v.run.id] / total) for v, client in parts[name]]
        known = all(share is not None for share, weight in ends if weight)
        return sum(share * weight for share, weight in ends if weight) if known else None

    return [
        Statement(
            name=name,
            share=earned[name] / total,
            amount=float(exact_amount(amounts[name], decimals)),
            minor_units=amounts[name],
            share_lower=end_of_range(name, "share_lower"),
            share_upper=end_of_range(name, "share_upper"),
            earned=earned[name],
            earned_by_all=total,
            withheld=decisions.withheld.get(name),
            replaces=None if replaced is None else replaced.get(name, 0),
            contributions=[_contribution(valued, own, decisions) for valued, own in parts[name]],
            salt=secrets.token_hex(16),
        )
        for name in parts
    ]


def _contribution(valued: ValuedRun, client: ClientReport, decisions: Decisions) -> Contribution:
    run, own = valued.run, client.nodes or [client.name]
    (undecided,) = (one for one in valued.undecided.clients if one.name == client.name)
    everyone = [*run.names, *run.config.federation.owners]
    return Contribution(
        run=run.id,
        earned=client.earned,
        **{key: getattr(client, key) for key in ("steps", "worth", "lower", "upper", "alone")},
        reasons=[*client.reasons, *filter(None, [client.note])],
        examples=client.examples,
        clients=own,
        deliveries=[
            Delivery(client=one.client, round=record.number, status=one.status, update=one.tensors)
            for record in run.rounds
            for one in record.updates
            if one.client in own
        ],
        flags=[
            Flag(
                flag=found.flag,
                rounds=found.rounds,
                sentence=_without_others(found.sentence, everyone, {client.name, *own})
                if found.flag == "duplicate"  # the one flag whose evidence is another's update
                else found.sentence,
                cleared=decisions.cleared.get((client.name, found.flag)),
            )
            for found in undecided.evidence
        ],
    )


def _without_others(sentence: str, everyone: Sequence[str], own: set[str]) -> str:
    names = "|".join(map(re.escape, sorted(everyone, key=len, reverse=True)))
    return re.sub(
        rf"(?<!\w)({names})(?='s)",
        lambda match: match[0] if match[0] in own else "another member",
        sentence,
    )

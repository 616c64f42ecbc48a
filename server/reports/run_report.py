"""The report on a stored run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from ...common.scores import shown_metric, shown_score
from ..flags.conduct import assess
from ..game.example_gains import by_class, example_gains, gain_errors
from ..game.game import Game
from ..game.player_values import Values
from ..ledger import EvaluationRecord, RoundRecord, RunRecord
from ..ledger.chain import seal
from ..ledger.records import parent_id
from ..settlement.bases import Measured
from ..settlement.terms import Terms
from ..settlement.verdict import verdict_on_run
from .client_reports import sampled_estimate, shared_fields, with_budget
from .epsilon import epsilon_spent
from .feedback_rule import rule_of
from .model import Estimate, Report, RoundReport, RunInfo
from .scorers import scorer_reports


def report_on_run(run: RunRecord, terms: Terms) -> Report:
    return report_on_game(Game(run, terms.coalitions), terms)


def report_on_game(game: Game, terms: Terms) -> Report:
    """The game remembers its fits, so further reports on it under other terms are quick."""
    report = _report(game, terms)
    return report.model_copy(update={"scorers": scorer_reports(game, terms, report, _report)})


def _report(game: Game, terms: Terms) -> Report:
    run, found = game.run, game.valued(terms.threshold)
    values, numbers = found.values(terms.discount), list(found.table.rounds)
    valued = [run.rounds[number - 1] for number in numbers]
    used = [evaluation for record in valued for evaluation in game.evaluations_behind(record)]
    estimate = _estimate(game, used) if valued else None
    if estimate:
        values = _with_screening_error(game, values, used, estimate.utility_error)

    gains = example_gains(game, valued, values)
    classes, class_gains = by_class(gains, run.header.arrays.get("classes"))
    errors = dict(zip(game.holdings, gain_errors(game, gains, values), strict=True))
    details = {
        name: _holdings(game, name)
        | {"gain_error": errors[name], "class_gains": class_gains[at].tolist() if classes else []}
        for at, name in enumerate(game.holdings)
    }
    gain_error = np.array([errors[name] or 0.0 for name in game.players])
    measured = Measured(found, values, game.examples, game.worth, gain_error)
    verdict = verdict_on_run(run) if valued or run.finished else None
    shared = shared_fields(measured, assess(game, found, values), verdict, terms, details)
    shared["notes"] = _progress_notes(run, found.pending) + shared["notes"]
    unvalued = [record for record in run.rounds if record.number not in numbers]
    federation = run.config.federation
    report = Report(
        **shared,
        run=_run_info(run, used),
        threshold=terms.threshold,
        estimate=estimate,
        rule=rule_of(run) if federation.steered or federation.strategy != "fedavg" else None,
        valued_rounds=numbers,
        pending_rounds=list(found.pending),
        rounds=[_round(run, record, record.number in numbers) for record in run.rounds],
        classes=classes,
        initial_utility=run.utility(run.header.initial_score),
        unvalued_change=sum(
            run.utility(r.full_score) - run.utility(r.start_score) for r in unvalued
        ),
    )
    return with_budget(report, terms.budget_cents)


def _with_screening_error(
    game: Game, values: Values, used: Sequence[EvaluationRecord], utility_error: float
) -> Values:
    """The utilities' errors mostly cancel in a value, and screening measures what is left."""
    players, scale = len(game.players), game.run.utility_error(1.0)
    playing = np.flatnonzero(np.isin(list(game.holdings), game.players))
    bounds = np.zeros((len(used), players))
    for row, evaluation in zip(bounds, used, strict=True):
        if (own := evaluation.arrays.get("gain_bounds")) is not None:
            row[playing < len(own)] = scale * own[playing[playing < len(own)]]
        elif evaluation.error_bound:  # a value weighs utilities by at most 1 for, and 1 against
            row[:] = 2 * utility_error
    sampled = 0.0 if values.error is None else values.error
    values = replace(values, error=sampled + bounds.max(axis=0, initial=0))
    if not bounds.any():
        return values
    by_coalitions = 0.0 if values.gain_error is None else values.gain_error
    return replace(values, gain_error=np.hypot(by_coalitions, np.linalg.norm(bounds, axis=0)))


def _estimate(game: Game, used: Sequence[EvaluationRecord]) -> Estimate | None:
    bound = max((evaluation.error_bound for evaluation in used), default=0.0)
    error = game.run.utility_error(bound)
    if game.is_sampled:
        return sampled_estimate(game.members, error)
    if all(evaluation.mode != "screened" for evaluation in used):
        return None
    sentence = (
        "These values are estimates: most coalitions' scores were forecast, and corrected by a "
        f"random sample. With 95% confidence, no utility of a round is off by over {error:.2g}."
    )
    coalitions = len(game.members)
    return Estimate(mode="screened", coalitions=coalitions, utility_error=error, sentence=sentence)


def _holdings(game: Game, player: str) -> dict[str, Any]:
    run, held, solo = game.run, game.holdings[player], game.run.solos.get(player)
    records = [client for client in run.clients if client.name in held]
    return {
        "nodes": [] if held == [player] else held,
        "examples": sum(client.examples or 0 for client in records) or None,
        "epsilon": epsilon_spent(run, held),
        "examples_confirmed": all(client.confirmed for client in records),
        "alone": None if solo is None or solo.score is None else _shown(run, solo.score),
    } | _lacking_solo(game, player)


def _lacking_solo(game: Game, player: str) -> dict[str, str]:
    solo = game.run.solos.get(player)
    if not game.worth or player not in game.players or (solo and solo.tensors):
        return {}
    return {
        "note": f"It has no solo model ({solo.reason if solo else 'it was not reached'}). Its "
        "update of round 1 stands in, or else the initial model, and counts for no more than the "
        "weakest solo model. That may understate its worth."
    }


def _shown(run: RunRecord, score: float) -> float:
    return float(shown_score(run.header.metric, score))


def _round(run: RunRecord, record: RoundRecord, valued: bool) -> RoundReport:
    start, end = run.utility(record.start_score), run.utility(record.end_score)
    return RoundReport(
        number=record.number,
        start=start,
        end=end,
        score=_shown(run, record.end_score),
        valued=valued,
    )


def _run_info(run: RunRecord, used: Sequence[EvaluationRecord]) -> RunInfo:
    return RunInfo(
        id=run.id,
        name=run.name,
        task=PurePath(run.config.task).name,
        parent=parent_id(run.header.parent),
        finished=run.finished,
        planned_rounds=run.config.federation.rounds,
        metric=shown_metric(run.header.metric),
        higher_is_better=run.header.higher_is_better,
        initial_score=_shown(run, run.header.initial_score),
        final_score=_shown(run, run.latest_score),
        chain_head=run.head,
        seal=seal(run, used),
    )


def _progress_notes(run: RunRecord, pending: Sequence[int]) -> list[str]:
    notes = []
    if not run.finished:
        done, planned = len(run.rounds), run.config.federation.rounds
        notes.append(f"The run is unfinished, at round {done} of {planned}: figures may change.")
    if pending:
        notes.append(
            f"These figures are incomplete: {len(pending)} rounds pass the threshold but are not "
            "evaluated yet. `intfedsv report` with --threshold or --coalitions evaluates them."
        )
    return notes

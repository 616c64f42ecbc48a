"""Rebuilds a stored round's coalition models, and scores those that the ledger lacks."""

import logging
import time
from collections.abc import Mapping

import numpy as np

from ...common.errors import IntFedSVError
from ...common.seeds import derive_seed
from ...common.settings import Config
from ...tasks.batches import State
from ...tasks.state import decode
from ...valuation import gain_coefficients, shapley_coefficients
from ..game.game import Game
from ..game.plan import ScoringPlan
from ..game.remembering import remembering
from ..ledger import EvaluationRecord, Ledger, RoundRecord, RunRecord
from ..ledger.records import coalition_members
from .pooling import scorer_arrays
from .scorer import Scorer

log = logging.getLogger(__name__)

_gain_coefficients = remembering(gain_coefficients)  # most rounds have the weights of the last


def plan_scoring(config: Config, players: int) -> ScoringPlan:
    """Refuses, before any training, what cannot be done."""
    plan = ScoringPlan.of(config, players)
    plan.require_enough()
    return plan


def require_finite(scores: float | np.ndarray, scorer: Scorer) -> None:
    if not np.isfinite(scores).all():
        raise IntFedSVError(
            f"the metric {scorer.metric.name} gave NaN or infinity: make it give a number "
            "for every model, even one that predicts the same for all examples"
        )


def load_round(
    ledger: Ledger, run: RunRecord, record: RoundRecord
) -> tuple[State, dict[str, State]]:
    """The round's starting model, and each accepted update."""
    states = {
        client: decode(ledger.tensors(run.id, update.tensors or ""))
        for client, update in record.accepted.items()
    }
    return decode(ledger.tensors(run.id, record.start_model)), states


def value_stored_round(ledger: Ledger, scorer: Scorer, game: Game, record: RoundRecord) -> None:
    if game.is_evaluated(record):
        return
    start, states = load_round(ledger, game.run, record)
    if evaluation := evaluate_missing(scorer, game, record, start, states):
        ledger.add_evaluation(game.run.id, evaluation)


def evaluate_missing(
    scorer: Scorer, game: Game, record: RoundRecord, start: State, states: Mapping[str, State]
) -> EvaluationRecord | None:
    run, keys = game.run, game.keys(record)
    missing = np.unique(keys[np.isnan(game.scores(record))])
    if len(missing) == 0:
        return None
    began = time.perf_counter()
    # A gain is linear in the scores, so the same weights give it example by example.
    weights = None if run.evaluations_by_round[record.number] else _gain_weights(game, record)
    result = scorer.evaluate(
        start,
        [states.get(client) for client in run.names],
        [record.accepted[client].weight if client in states else 0 for client in run.names],
        coalition_members(missing, len(run.names)),
        mode="screened" if game.plan.on(scorer.mode_for).mode == "screened" else "exact",
        seed=derive_seed(run.config.seed, "evaluate", record.number),
        contrast=None if weights is None else _summed_by_key(weights, keys, missing),
    )
    require_finite(result.scores, scorer)
    arrays = {} if result.contrasted is None else {"gains": result.contrasted}
    if result.contrast_bounds is not None:
        arrays["gain_bounds"] = result.contrast_bounds
    arrays |= scorer_arrays(scores=result)
    mode = "sampled" if game.is_sampled else result.mode
    log.info(
        "Round %d valued: %d coalitions, %s, in %.1f s",
        *(record.number, len(missing), mode, time.perf_counter() - began),
    )
    return EvaluationRecord(
        record.number, mode, float(result.error_bound), missing, result.scores, arrays
    )


def _gain_weights(game: Game, record: RoundRecord) -> np.ndarray:
    """One row for each player on the roster, whether it has delivered yet or not."""
    weights = np.zeros((len(game.holdings), len(game.members)))
    weights[np.isin(list(game.holdings), game.players)] = (
        _gain_coefficients(game.members, game.weights(record))
        if game.is_sampled
        else shapley_coefficients(len(game.players))
    )
    return weights


def _summed_by_key(weights: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    chosen = np.isin(keys, wanted)
    summed = np.zeros((len(wanted), len(weights)))
    np.add.at(summed, np.searchsorted(wanted, keys[chosen]), weights.T[chosen])
    return summed.T

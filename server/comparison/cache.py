"""The ledger as the one cache of utilities that every method reads."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...common.errors import IntFedSVError
from ..game.game import Game
from ..ledger import Ledger, RoundRecord, RunRecord

log = logging.getLogger(__name__)


def whole_game(ledger: Ledger, run: RunRecord, overrides: Sequence[str]) -> Game:
    """The run with all its coalitions scored, as MR needs. Only if some lack is code loaded."""
    game = Game(run)
    if not game.players:
        raise IntFedSVError(f"{run.name} has no accepted update yet, so nothing can be compared")
    if len(game.members) < 2 ** len(game.players):
        raise IntFedSVError(
            f"{run.name} sampled its coalitions, and the baselines need them all: "
            'compare a run with valuation.mode = "exact" or "screened"'
        )
    missing = [record for record in run.rounds if not game.is_evaluated(record)]
    if not missing:
        return game
    from ..scoring.evaluators import value_again

    log.info("Evaluating the %d rounds that the baselines need and the ledger lacks", len(missing))
    value_again(ledger, game, missing, overrides)
    # A run that is still training may have gained rounds meanwhile, which are not evaluated.
    latest = ledger.run(run.id).evaluations
    return Game(replace(run, evaluations=tuple(e for e in latest if e.round <= len(run.rounds))))


def models_behind(game: Game, record: RoundRecord, masks: np.ndarray | slice) -> int:
    """How many models these coalitions are, beside the two global ones that training scores.

    Coalitions that differ only in absent clients are one model.
    """
    keys = game.keys(record)
    return len(np.setdiff1d(keys[masks], keys[[0, -1]]))


def utility_error(run: RunRecord) -> float | None:
    """The bound on each utility, unless all are exact."""
    bounds = [found.error_bound for found in run.evaluations if found.mode != "exact"]
    return run.utility_error(max(bounds)) if bounds else None

"""When a run samples its coalitions, and which ones."""

import numpy as np

from ...common.errors import IntFedSVError
from ...common.seeds import derive_seed
from ...common.settings import Config
from ...valuation import MAX_EXACT_CLIENTS, least_budget, sample_coalitions
from .model import Estimate

AUTO_UNSAMPLED_PLAYERS = 12


def default_budget(players: int) -> int:
    return max(500, 6 * players)


def budget_of(config: Config, players: int, coalitions: int | None = None) -> int:
    """How many coalitions a valued round has. `coalitions` takes the place of the run's own."""
    mode = config.valuation.mode
    if coalitions is None:
        if mode in ("exact", "screened") and players > MAX_EXACT_CLIENTS:
            raise IntFedSVError(
                f"{players} clients have too many coalitions to evaluate them all: the limit is "
                f'{MAX_EXACT_CLIENTS}, so set valuation.mode = "sampled"'
            )
        if mode != "sampled" and (mode != "auto" or players <= AUTO_UNSAMPLED_PLAYERS):
            return 2**players
    return min(coalitions or config.valuation.coalitions or default_budget(players), 2**players)


def require_enough(budget: int, players: int) -> None:
    if budget < least_budget(players):
        raise IntFedSVError(
            f"{budget} coalitions are too few to value {players} clients and to know the error: "
            f"give {least_budget(players)} or more"
        )


def sample_of(config: Config, first_weights: np.ndarray, budget: int) -> np.ndarray:
    """Coalitions of all the roster's players, the same in every round and within a larger budget.

    They are chosen by the weights of the first round, in which 0 stands for one not yet known.
    """
    known = first_weights > 0
    weights = np.where(known, first_weights, np.median(first_weights[known]) if known.any() else 1)
    budget = max(budget, least_budget(len(weights)))  # an open roster may outgrow the setting
    return sample_coalitions(weights, budget, derive_seed(config.seed, "coalitions"))


def sampled_estimate(members: np.ndarray, utility_error: float = 0.0) -> Estimate:
    coalitions, players = members.shape
    sentence = (
        f"These values are estimates, from a sample of {coalitions:,} of the 2^{players} "
        "coalitions in each valued round. Each midpoint is within its error with 95% confidence."
    )
    return Estimate(
        mode="sampled", coalitions=coalitions, utility_error=utility_error, sentence=sentence
    )

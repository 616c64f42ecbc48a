"""Worth: the Shapley value of what each coalition would reach if it trained by itself."""

from dataclasses import dataclass

import numpy as np

from ...valuation import estimate_shapley, shapley
from ...valuation.pinning import pinned
from ...valuation.sampling.estimator import Z_95
from ..ledger import RunRecord
from .remembering import remembering

# Chosen on the tuning cases of benchmarks/fidelity.py. The first is the blend's part in the mean of
# the two guesses. Each of the others turns a sign of doubt into a standard deviation.
BLEND = 0.6
DISAGREEMENT = 0.3  # between the two guesses
SPREAD = 0.1  # between the players: another initial model would stretch or shrink it
UNSETTLED = 0.5  # the last rounds' change in utility, for each player
LONE_GUESS = 0.15  # of the mean worth, where there is no second guess to disagree with

_estimate_shapley = remembering(estimate_shapley)


@dataclass(frozen=True)
class Worth:
    """`error` is a 95% bound on how far each value is off beside the others, which moves shares."""

    members: np.ndarray
    game: np.ndarray  # the estimated utility of each row of `members`
    values: np.ndarray
    error: np.ndarray

    def among(self, kept: np.ndarray) -> np.ndarray:
        """The values in the game of these players alone, which needs all its coalitions."""
        return shapley(self.game[~self.members[:, ~kept].any(axis=1)])


def worth_of(run: RunRecord, players: list[str]) -> Worth | None:
    """None until the run is over, and if too few members trained alone."""
    if run.worth is None or "replay" not in (stored := run.worth.arrays):
        return None
    members, weights, anchors = stored["members"], stored["weights"], run.utility(stored["anchors"])
    # One that withholds a poor solo model must not gain by its stand-in.
    stands_in = np.array([not (s := run.solos.get(name)) or not s.tensors for name in players])
    excess = np.pad((anchors[1:-1] - anchors[1:-1][~stands_in].min()).clip(0) * stands_in, 1)
    anchors, resampled = anchors - excess, run.utility(stored["resampled"]) - excess
    replay = run.utility(stored["replay"])
    blend = run.utility(stored["blend"]) if "blend" in stored else replay
    guess = BLEND * blend + (1 - BLEND) * replay
    games = np.vstack(
        [
            *(pinned(members, weights, each, anchors) for each in (guess, blend, replay)),
            pinned(members, weights, guess, resampled),
        ]
    )
    if len(members) == 2 ** len(weights):
        values, by_coalitions = shapley(games), 0.0
    else:
        values, by_coalitions = _estimate_shapley(members, games, weights)
    worth, moved = values[0], _beside_the_others(values, values[0])
    curve = [run.utility(record.end_score) for record in run.rounds[-3:]]
    last_change = np.sqrt(np.square(np.diff(curve)).mean()) if len(curve) > 1 else worth.sum()
    variances = [
        moved[3:].var(axis=0) if len(moved) > 3 else 0.0,  # from the choice of validation examples
        np.square(DISAGREEMENT * (moved[1] - moved[2])),
        0.0 if "blend" in stored else (LONE_GUESS * worth.mean()) ** 2,
        (SPREAD * worth.std()) ** 2 + (UNSETTLED * last_change / len(worth)) ** 2,
    ]
    return Worth(members, games[0], worth, np.hypot(Z_95 * np.sqrt(sum(variances)), by_coalitions))


def _beside_the_others(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Each row of `values`, less the part that only follows their total and so moves no share."""
    shares = usual.clip(0) / (usual.clip(0).sum() or 1)
    return values - shares * values.clip(0).sum(axis=1, keepdims=True)

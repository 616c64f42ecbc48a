"""Gains on each validation example, which give a gain's sampling error and its split by class."""

from collections.abc import Sequence

import numpy as np

from ...valuation.sampling.estimator import Z_95
from ..ledger import RoundRecord
from .game import Game
from .player_values import Values

MAX_CLASSES = 1000  # past it, whole-number targets are quantities and no classes


def example_gains(game: Game, valued: Sequence[RoundRecord], values: Values) -> np.ndarray | None:
    """A row for each player on the roster. None unless the metric is a mean over examples."""
    if not valued or "full" not in valued[0].arrays:
        return None
    total = np.zeros((len(game.holdings), len(valued[0].arrays["full"])), dtype=np.float32)
    for record in valued:
        accepted = record.accepted.keys()
        present = np.array([bool(accepted & held) for held in game.holdings.values()])
        # The empty and the full coalition are scored apart from the rest, and weigh 1/n each.
        total[present] += (record.arrays["full"] - record.arrays["start"]) / max(present.sum(), 1)
        if present.sum() > 1:
            first = game.run.evaluations_by_round[record.number][0]
            gains = first.arrays.get("gains")
            # Only a round's first evaluation has them, and an exact report shows no estimate.
            if gains is None or (first.mode == "sampled" and not game.is_sampled):
                return None
            total[: len(gains)] += gains
    total *= game.run.utility(1.0) - game.run.utility(0.0)
    if values.gains is not None and game.is_sampled:
        # These were summed before the utilities were known, so the reported gain is the closer one.
        playing = np.isin(list(game.holdings), game.players)
        total[playing] += (values.gains.sum(axis=0) - total[playing].mean(axis=1))[:, None]
    return total


def gain_errors(game: Game, gains: np.ndarray | None, values: Values) -> Sequence[float | None]:
    """For each player on the roster: from the choice of examples, and of coalitions if sampled."""
    by_examples = None
    if gains is not None and gains.shape[1] > 1:
        by_examples = Z_95 * gains.std(axis=1, ddof=1, dtype=np.float64) / gains.shape[1] ** 0.5
    if values.gain_error is None:
        return [None] * len(game.holdings) if by_examples is None else by_examples.tolist()
    by_coalitions = np.zeros(len(game.holdings))
    by_coalitions[np.isin(list(game.holdings), game.players)] = values.gain_error
    return np.hypot(by_coalitions, 0 if by_examples is None else by_examples).tolist()


def by_class(gains: np.ndarray | None, classes: np.ndarray | None) -> tuple[list[int], np.ndarray]:
    """The classes, and each player's gain as it would be on each class's examples alone."""
    if gains is not None and classes is not None:
        labels, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
        if len(labels) <= MAX_CLASSES:
            return labels.tolist(), np.array([np.bincount(index, row) / counts for row in gains])
    return [], np.empty(0)

"""Gains on each validation example, which give a gain's sampling error and its split by class."""

from collections.abc import Sequence

import numpy as np

from ..ledger import RoundRecord
from .game import Game

Z_95 = 1.96
MAX_CLASSES = 1000  # past it, whole-number targets are quantities and no classes


def example_gains(game: Game, valued: Sequence[RoundRecord]) -> np.ndarray | None:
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
            gains = game.run.evaluations_by_round[record.number][0].arrays.get("gains")
            if gains is None:
                return None
            total[: len(gains)] += gains
    return total * (game.run.utility(1.0) - game.run.utility(0.0))


def sampling_error(gains: np.ndarray) -> float | None:
    return Z_95 * float(gains.std(ddof=1)) / len(gains) ** 0.5 if len(gains) > 1 else None


def by_class(gains: np.ndarray | None, classes: np.ndarray | None) -> tuple[list[int], np.ndarray]:
    """The classes, and each player's gain as it would be on each class's examples alone."""
    if gains is not None and classes is not None:
        labels, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
        if len(labels) <= MAX_CLASSES:
            return labels.tolist(), np.array([np.bincount(index, row) / counts for row in gains])
    return [], np.empty(0)

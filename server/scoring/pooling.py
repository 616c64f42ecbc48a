"""Pools the members' sums into the score that all their test data would give together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.scoring_messages import Pooling
from ..evaluation import Evaluation, Metric, Score
from ..evaluation.histograms import occupied_bins, pooled_area
from ..evaluation.metrics import FIRST_CLASS
from ..game.panel import by_scorer
from ..ledger.records import Arrays


@dataclass(frozen=True, kw_only=True)
class PooledScore(Score):
    by_scorer: np.ndarray


@dataclass(frozen=True, kw_only=True)
class PooledEvaluation(Evaluation):
    by_scorer: np.ndarray  # with a first axis for the coalitions


def scorer_arrays(**results: Score | Evaluation) -> Arrays:
    """The members' tables, to be stored beside these results. Empty if the server scored them."""
    return {
        by_scorer(name): result.by_scorer
        for name, result in results.items()
        if isinstance(result, PooledScore | PooledEvaluation)
    }


def pooling_of(metric: Metric) -> Pooling:
    if metric.is_built_in and metric.name in FIRST_CLASS:
        return "overlaps"
    return "histograms" if metric.is_built_in and metric.name in ("auroc", "auprc") else "mean"


def checked_sums(pooling: Pooling, row: np.ndarray) -> Any:
    """A scorer's row as `pooled` takes it. Raises ValueError if no test data could give it."""
    if not (np.abs(row) < 1e100).all():  # so that no sum of them overflows
        raise ValueError("it holds NaN or infinity")
    if pooling == "histograms":
        return occupied_bins(row)
    counts = row.reshape(3, -1) if pooling == "overlaps" else row.reshape(2)[1:]
    if counts.min() < 0:
        raise ValueError("it holds a negative count")
    return row


def pooled(metric: Metric, pooling: Pooling, sums: Sequence[Any]) -> tuple[float, np.ndarray]:
    """One coalition's score, and its table by scorer."""

    def score(parts: Sequence[Any]) -> float:
        if not parts:
            return math.nan
        if pooling == "histograms":
            return pooled_area(metric.name, parts)
        total = np.array(parts).sum(axis=0)
        if pooling == "overlaps":
            return metric.from_sums(total)
        return float(total[0] / total[1]) if total[1] else math.nan

    own = [score([one]) for one in sums]
    without = [score([*sums[:at], *sums[at + 1 :]]) for at in range(len(sums))]
    return score(sums), np.array([own, without])

"""Scoring coalition models on the validation data. Needs neither Flower nor the ledger."""

from .coalitions import evaluate_coalitions
from .evaluator import AUTO_EXACT_CLIENTS, Evaluation, Evaluator
from .metrics import Metric, Score, resolve_metric
from .mixing import weighted_mean

__all__ = [
    "AUTO_EXACT_CLIENTS",
    "Evaluation",
    "Evaluator",
    "Metric",
    "Score",
    "evaluate_coalitions",
    "resolve_metric",
    "weighted_mean",
]

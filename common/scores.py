"""The metrics' names. Perplexity is stored and valued as its logarithm, and shown as itself."""

from typing import cast

import numpy as np

LOG_PERPLEXITY = "log-perplexity"
LARGEST_EXPONENT = 700.0  # a float holds no more

_ALIASES = {
    "acc": "accuracy",
    "cross-entropy": "loss",
    "macro-f1": "f1",
    "f1-macro": "f1",
    "auc": "auroc",
    "roc-auc": "auroc",
    "average-precision": "auprc",
    "mean-squared-error": "mse",
    "concordance": "c-index",
    "perplexity": LOG_PERPLEXITY,
}


def stored_metric(name: str) -> str:
    """A built-in metric's name, however it was spelt."""
    name = name.strip().lower().replace("_", "-")
    return _ALIASES.get(name, name)


def shown_metric(name: str) -> str:
    return "perplexity" if name == LOG_PERPLEXITY else name


def shown_score[Scores: (float, np.ndarray)](name: str, score: Scores) -> Scores:
    if name != LOG_PERPLEXITY:
        return score
    return cast(Scores, np.exp(np.minimum(score, LARGEST_EXPONENT)))

"""How a model's outputs become a score."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tasks.losses import Loss, has_one_logit, loss_by_target_type, squared_error

LARGEST_LOSS = float(np.finfo(np.float32).max)

_finishing = threading.Lock()  # a user's function may keep state, as those of torchmetrics do


@dataclass(frozen=True)
class Score:
    """`per_example` is there when the score is its mean."""

    score: float
    per_example: np.ndarray | None
    error_bound: float = 0.0


@dataclass(frozen=True)
class Metric:
    """A score in two steps, so that only what is needed of a batch's outputs is kept.

    `keep(outputs, targets)` gives one row an example. `finish(rows, targets)` sees the whole
    validation set, and gives a number or one an example. Without it the score is the rows' mean.
    """

    name: str
    higher_is_better: bool
    keep: Callable[[Tensor, Tensor], Tensor]
    finish: Callable[[Tensor, Tensor], Any] | None = None
    of_predicted_class: bool = False

    def score(self, rows: Tensor, targets: Callable[[], Tensor]) -> Score:
        """`targets` is called only if needed, since all of them may not fit in memory."""
        result = rows
        if self.finish is not None:
            with _finishing:
                result = self.finish(rows, targets().clone())
        values = torch.as_tensor(result, dtype=torch.float64).numpy()
        if self.name == "loss":  # a float32 loss overflows before the outputs do
            values = np.nan_to_num(values, nan=LARGEST_LOSS, posinf=LARGEST_LOSS)
        if values.shape[:1] != (len(rows),):
            return Score(float(values.mean()), None)
        per_example = values if values.ndim == 1 else values.reshape(len(rows), -1).mean(axis=1)
        return Score(float(per_example.mean()), per_example)


def finite_outputs(outputs: Tensor) -> Tensor:
    """Replace an example's outputs by zeros, the answer that knows nothing, if they overflowed.

    A lone −inf is no overflow: it is how a log-probability rules a class out.
    """
    if not outputs.is_floating_point() or (not outputs.is_cuda and outputs.sum().isfinite()):
        return outputs
    rows = outputs.reshape(len(outputs), -1)
    return rows.where(rows.amax(1, keepdim=True).isfinite(), 0).nan_to_num().view(outputs.shape)


def class_numbers(targets: Tensor) -> Tensor | None:
    """Each example's class, if the targets are whole numbers or one-hot rows."""
    rows = targets.reshape(len(targets), -1)
    if rows.is_floating_point() and not torch.equal(rows, rows.round()):
        return None
    if rows.shape[1] == 1:
        return rows[:, 0].long()
    one_hot = ((rows != 0).sum(1) == 1).all() and (rows.sum(1) == 1).all()
    return rows.long().argmax(1) if one_hot else None


def classes_for(metric: str, targets: Tensor) -> np.ndarray:
    classes = class_numbers(targets)
    if classes is None:
        raise ValueError(f"{metric} needs one class an example as its target; use loss or mse")
    return classes.numpy()


def _predicted_class(outputs: Tensor, _targets: Tensor) -> Tensor:
    if has_one_logit(outputs):
        return (outputs > 0).long() if outputs.ndim == 1 else (outputs[:, 0] > 0).long()
    return outputs.max(1).indices


def _correct(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.shape == outputs.shape and not has_one_logit(outputs):  # one-hot or soft labels
        targets = targets.float().argmax(1)
    predicted = _predicted_class(outputs, targets)
    correct = predicted == targets.reshape(predicted.shape)
    return correct if correct.ndim == 1 else correct.flatten(1).double().mean(1)


def keep_outputs(outputs: Tensor, _targets: Tensor) -> Tensor:
    return outputs


def _in_float64(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    """Squares and sums of large float32 outputs would overflow."""
    return loss(outputs.double(), targets)


def _macro_f1(predicted: Tensor, targets: Tensor) -> float:
    from sklearn.metrics import f1_score

    return float(f1_score(classes_for("f1", targets), predicted.numpy(), average="macro"))


def _auroc(outputs: Tensor, targets: Tensor) -> float:
    """One class against the rest, averaged over the classes that the validation data has."""
    from sklearn.metrics import roc_auc_score

    classes = classes_for("auroc", targets)
    present = np.unique(classes)
    if len(present) < 2:
        raise ValueError("auroc needs validation data with at least two classes")
    if has_one_logit(outputs):
        return float(roc_auc_score(classes, outputs.double().flatten().numpy()))
    # Logarithms rank as probabilities do, and keep apart the examples that those round together.
    ranks = outputs.double().log_softmax(1).numpy()
    return float(np.mean([roc_auc_score(classes == label, ranks[:, label]) for label in present]))


_BUILT_IN = {
    metric.name: metric
    for metric in (
        Metric("accuracy", True, _correct, of_predicted_class=True),
        Metric("loss", False, partial(_in_float64, loss_by_target_type)),
        Metric("f1", True, _predicted_class, _macro_f1, of_predicted_class=True),
        Metric("auroc", True, keep_outputs, _auroc),
        Metric("mse", False, partial(_in_float64, squared_error)),
    )
}
_ALIASES = {
    "acc": "accuracy",
    "cross_entropy": "loss",
    "macro_f1": "f1",
    "f1_macro": "f1",
    "auc": "auroc",
    "roc_auc": "auroc",
    "mean_squared_error": "mse",
}


def resolve_metric(
    metric: str | Callable[[Tensor, Tensor], Any] | Metric,
    *,
    higher_is_better: bool = True,
    loss: Loss | None = None,
) -> Metric:
    """A built-in metric by its name, or `metric(outputs, targets)` over the whole validation set.

    `higher_is_better` describes a callable. `loss` is the task's own, a mean or one value an
    example, and is what the name "loss" then stands for.
    """
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return Metric(getattr(metric, "__name__", "metric"), higher_is_better, keep_outputs, metric)
    name = str(metric).strip().lower().replace("-", "_")
    name = _ALIASES.get(name, name)
    if name not in _BUILT_IN:
        raise ValueError(f"unknown metric {metric!r}: choose {', '.join(_BUILT_IN)} or a function")
    if name == "loss" and loss not in (None, loss_by_target_type):
        return Metric("loss", False, keep_outputs, loss)
    return _BUILT_IN[name]

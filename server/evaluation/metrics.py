"""How a model's outputs become a score."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ...common.scores import LOG_PERPLEXITY, shown_metric, stored_metric
from ...tasks.batches import packed, size_of
from ...tasks.devices import place
from ...tasks.interpret import KINDS, Examination, examine, expected_kind
from ...tasks.losses import Loss, cox_loss
from ...tasks.meaning import IGNORED, Meaning
from ...tasks.mistakes import TaskError
from ...tasks.padding import padded
from . import formulas
from .own_metrics import Step, is_torchmetric, steps_of
from .replica import replica
from .scorable import check_scorable

LARGEST_LOSS = float(np.finfo(np.float32).max)
VALIDATION = "the validation data"
FIRST_CLASS = {"f1": 0, "dice": 1}  # Dice leaves the background out
ERRORS = ("loss", "mse", LOG_PERPLEXITY)


@dataclass(frozen=True)
class Score:
    """`per_example` is there when the score is its mean."""

    score: float
    per_example: np.ndarray | None


def keep_outputs(outputs: Tensor, _targets: Tensor) -> Tensor:
    return outputs


@dataclass(frozen=True)
class Metric:
    """A score in two steps, so that only what is needed of a batch's outputs is kept.

    `keep(outputs, targets)` gives one row an example. `finish(rows, targets)` sees the whole
    validation set, and gives a number or one an example. Without it the score is the rows' mean.
    Both are chosen by `for_task`, and take targets as a ValidationSet gives them.
    """

    name: str
    higher_is_better: bool
    function: Callable[[Tensor, Any], Any] | None = None  # the task's own metric
    loss: Loss | None = None  # the task's own, which shows what the outputs mean
    meaning: Meaning = field(default_factory=Meaning)
    keep: Step = keep_outputs
    finish: Step | None = None
    row_bytes: int = 0

    @property
    def of_predicted_class(self) -> bool:
        return self.function is None and self.name in ("accuracy", *FIRST_CLASS)

    @property
    def is_built_in(self) -> bool:
        return self._own is None

    @property
    def of_sums(self) -> bool:
        """Whether the rows are counts, of which `finish` needs only the sums."""
        return getattr(self.keep, "func", None) is formulas.overlaps

    @property
    def bounds(self) -> tuple[float, float]:
        if not self.is_built_in:
            return -math.inf, math.inf
        return 0, (1 if self.higher_is_better else math.inf)

    @torch.no_grad()
    def for_task(
        self,
        model: nn.Module,
        data: Dataset,
        device: torch.device,
        *,
        whose: str = VALIDATION,
    ) -> Self:
        """Decide what outputs and targets mean, or raise a TaskError. Only the first call does.

        `whose` names a member's data, which may be too uniform to have a score by itself.
        """
        if self.row_bytes:
            return self
        if not hasattr(data, "__len__") or isinstance(data, torch.utils.data.IterableDataset):
            raise TaskError(f"{whose} must be a map-style Dataset, with a length")
        if size_of(data) == 0:
            raise TaskError(f"{whose} is empty")
        if isinstance(self.loss, nn.Module):
            place(self.loss, device)
        found = examine(replica(model, {}, device), padded(data), device, self.loss, whose)
        meaning = self._meaning(found)
        found.try_loss()
        if self.is_built_in:
            check_scorable(self.name, meaning, found, is_part=whose != VALIDATION)
        keep, finish = self._steps(meaning, found)
        row = (keep or keep_outputs)(found.trial.outputs, packed(found.trial.targets))[0]
        steps = {"keep": keep or keep_outputs, "finish": finish, "row_bytes": max(1, row.nbytes)}
        return replace(self, meaning=meaning, **steps)

    def score(self, rows: Tensor, targets: Callable[[], Tensor]) -> Score:
        """`targets` is called only if needed, since all of them may not fit in memory."""
        result = rows
        if self.finish is not None:
            result = self.finish(rows, rows if self.of_sums else targets())
        values = torch.as_tensor(result, dtype=torch.float64).numpy()
        if self.name in ("loss", LOG_PERPLEXITY):  # a float32 loss overflows before the outputs do
            values = np.nan_to_num(values, nan=LARGEST_LOSS, posinf=LARGEST_LOSS)
        if values.shape[:1] != (len(rows),):
            return Score(float(values.mean()), None)
        per_example = values if values.ndim == 1 else values.reshape(len(rows), -1).mean(axis=1)
        return Score(float(per_example.mean()), per_example)

    def score_outputs(self, outputs: Tensor, targets: Tensor) -> float:
        """Of any of the examples. NaN where they are too alike, as one class is for AUROC."""
        if self.finish is None and (sums := self.sums(outputs, targets)) is not None:
            return self.from_sums(sums)
        return self.score(self.keep(outputs, targets).cpu(), targets.cpu).score

    def sums(self, outputs: Tensor, targets: Tensor) -> np.ndarray | None:
        """Figures that add up over any split of the examples. None if the metric has none."""
        meaning = self.meaning
        if self.function is None and self.name in FIRST_CLASS:
            return (
                formulas.overlaps(meaning, outputs, targets).sum(0).flatten().double().cpu().numpy()
            )
        if self.finish is not None:
            return None
        count = len(outputs) * meaning.labelled
        if meaning.has_classes:
            count = float((meaning.labels(outputs, targets) != IGNORED).sum())
        return np.array(
            [float(self.keep(outputs, targets).double().sum()) * meaning.labelled, count]
        )

    def from_sums(self, total: np.ndarray) -> float:
        """It needs no `for_task`."""
        if self.name in FIRST_CLASS:
            return formulas.mean_overlap(total, FIRST_CLASS[self.name])
        return float(total[0] / total[1]) if total[1] else math.nan

    def probabilities(self, outputs: Tensor) -> Tensor | None:
        return self.meaning.probabilities(outputs)

    def from_probabilities(self, probabilities: Tensor) -> Tensor:
        return self.meaning.from_probabilities(probabilities)

    def classes(self, targets: Tensor) -> np.ndarray | None:
        """Each example's class, if each has one."""
        meaning = self.meaning
        if not meaning.has_classes or not meaning.has_one_answer or meaning.ignored:
            return None
        return formulas.labels_of(meaning, targets).flatten().long().numpy()

    def constant_score(self, targets: Tensor) -> float | None:
        """That of the best answer that looks at no input. None where none can be worked out."""
        meaning = self.meaning
        if meaning.kind == "classes" and self.finish is None and self.is_built_in:
            shares = formulas.class_shares(meaning, targets)  # outputs for them might not fit
            entropy = torch.special.entr(shares).sum()
            return float(shares.max() if self.name == "accuracy" else entropy)
        scores = []
        for answer in formulas.constant_answers(meaning, targets):
            parts = targets.split(max(1, 2**22 // answer.numel()))
            rows = [self.keep(answer.expand(len(part), *answer.shape), part) for part in parts]
            scores.append(self.score(torch.cat(rows), lambda: targets).score)
        best = max if self.higher_is_better else min
        return best(filter(math.isfinite, scores), default=None)

    @property
    def _own(self) -> Callable | None:
        return self.function or (self.loss if self.name == "loss" else None)

    def _meaning(self, found: Examination) -> Meaning:
        try:
            return found.meaning(expected_kind(self.name, self.function))
        except TaskError:
            if self.function is None:
                raise
            return found.opaque  # the function may know what they mean

    def _steps(self, meaning: Meaning, found: Examination) -> tuple[Step | None, Step | None]:
        if self._own is not None:
            return steps_of(self._own, self.name, meaning, found.trial)
        if self.name in FIRST_CLASS and (self.name == "dice" or not meaning.has_one_answer):
            return partial(formulas.overlaps, meaning), partial(_from_counts, self.from_sums)
        if self.name == "loss" and meaning.kind == "survival":
            return None, lambda risks, targets: cox_loss(risks.double(), meaning.unpacked(targets))
        error = formulas.cross_entropy if meaning.has_classes else formulas.mean_squared_error
        keep, finish = {
            "accuracy": (formulas.correct, None),
            "f1": (formulas.predicted_class, formulas.macro_f1),
            "auroc": (None, formulas.auroc),
            "auprc": (None, formulas.auprc),
            "c-index": (None, formulas.concordance),
        }.get(self.name, (error, None))
        return keep and partial(keep, meaning), finish and partial(finish, meaning)


def _from_counts(from_sums: Callable[[np.ndarray], float], rows: Tensor, _: Tensor) -> float:
    return from_sums(rows.double().sum(0).numpy())


def finite_outputs(outputs: Tensor) -> Tensor:
    """Replace an example's outputs by zeros, the answer that knows nothing, if they overflowed.

    A lone −inf is no overflow: it is how a log-probability rules a class out.
    """
    if not outputs.is_floating_point() or (not outputs.is_cuda and outputs.sum().isfinite()):
        return outputs
    rows = outputs.reshape(len(outputs), -1)
    return rows.where(rows.amax(1, keepdim=True).isfinite(), 0).nan_to_num().view(outputs.shape)


def resolve_metric(
    metric: str | Callable[[Tensor, Any], Any] | Metric,
    *,
    higher_is_better: bool = True,
    loss: Loss | None = None,
) -> Metric:
    """A built-in metric by its name, `metric(outputs, targets)`, or one of torchmetrics.

    `higher_is_better` describes a callable that does not say so itself. `loss` is the task's own,
    a mean or one value an example, and is what the name "loss" then stands for.
    """
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        stated = getattr(metric, "higher_is_better", None) if is_torchmetric(metric) else None
        name = getattr(
            metric, "__name__", type(metric).__name__ if is_torchmetric(metric) else "metric"
        )
        return Metric(name, higher_is_better if stated is None else stated, metric, loss)
    name = stored_metric(str(metric))
    if name not in (*KINDS, "loss"):
        names = ", ".join(map(shown_metric, [*KINDS, "loss"]))
        raise ValueError(f"unknown metric {metric!r}: choose {names} or a function")
    return Metric(name, name not in ERRORS, loss=loss)

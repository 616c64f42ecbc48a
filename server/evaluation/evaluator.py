"""Scores any set of coalitions of one round."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ...tasks.batches import State, best_device, fetch, predict, size_of, to_device
from .metrics import Metric, class_numbers, finite_outputs, resolve_metric
from .mixing import weighted_mean

MODES = ("exact", "screened", "auto")


@dataclass(frozen=True)
class Score:
    score: float
    per_example: np.ndarray | None


@dataclass(frozen=True)
class Evaluation:
    scores: np.ndarray
    error_bound: float
    mode: str
    contrasted: np.ndarray | None


class Evaluator:
    def __init__(
        self,
        model: nn.Module,
        data: Dataset,
        metric: str | Callable[[Tensor, Tensor], Any] | Metric,
        device: torch.device | str | None = None,
    ) -> None:
        self.metric = resolve_metric(metric)
        self.device = best_device() if device is None else torch.device(device)
        self.size = size_of(data)
        if self.size == 0:
            raise ValueError("the validation data is empty")
        self._model = model
        self._batches = [fetch(data, part) for part in torch.arange(self.size).split(256)]
        self._targets = torch.cat([targets for _, targets in self._batches])
        classes = None if self.metric.name == "mse" else class_numbers(self._targets)
        self.classes = None if classes is None else classes.numpy()
        self.can_screen = self.metric.of_predicted_class

    @torch.no_grad()
    def score(self, state: State) -> Score:
        model = copy.deepcopy(self._model).eval().to(self.device)
        model.load_state_dict(state, strict=False)
        rows = [
            self.metric.keep(finite_outputs(predict(model, to_device(x, self.device)).cpu()), y)
            for x, y in self._batches
        ]
        kept = torch.cat(rows)
        result = self.metric.finish(kept, self._targets) if self.metric.finish else kept
        values = np.asarray(result, dtype=np.float64)
        return Score(float(values.mean()), values if values.shape == (self.size,) else None)

    def evaluate(
        self,
        start: State,
        states: Sequence[State | None],
        weights: Sequence[float],
        members: np.ndarray,
        *,
        mode: str = "exact",
        seed: int = 0,
        contrast: np.ndarray | None = None,
    ) -> Evaluation:
        if mode not in MODES:
            raise ValueError(f"unknown mode {mode!r}: choose {', '.join(MODES)}")
        scores = np.empty(len(members))
        contrasted = None
        for index, row in enumerate(members):
            result = self.score(weighted_mean(start, states, list(np.asarray(weights) * row)))
            scores[index] = result.score
            if contrast is not None and result.per_example is not None:
                term = np.outer(contrast[:, index], result.per_example).astype(np.float32)
                contrasted = term if contrasted is None else contrasted + term
        return Evaluation(scores, 0.0, "exact", contrasted)

"""Predicts what the metric would keep of every coalition on every example, and how surely.

Small outputs, such as logits, are held and blended when asked for. Larger ones, such as masks, are
blended a few examples at a time. Where even that would cost as much as the model, as with a
language model's, what the metric keeps of them is blended instead.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .arithmetic import PassCost
from .blend import Blend
from .metrics import Metric, finite_outputs, keep_outputs
from .runner import Runner

HELD_BYTES = 2**30
STREAMED_BYTES = 2**27  # of the anchors' outputs at a time
ENTRY_OPERATIONS = 500  # that take as long as blending and scoring one entry of an output
MARGIN_SCALE = 0.4  # a margin's error, against the full coalition's departure from a straight line
BLIND_SHARE = 0.15  # of the doubt is spread evenly, so that any example may be checked


def can_forecast(metric: Metric, cost: PassCost, examples: int, clients: int) -> bool:
    fits = (clients + 2) * examples * metric.row_bytes <= HELD_BYTES
    adds_up = metric.finish is None or metric.of_sums
    return _holds_outputs(metric, cost, examples, clients) or (adds_up and fits)


def _holds_outputs(metric: Metric, cost: PassCost, examples: int, clients: int) -> bool:
    is_needed = metric.meaning.has_one_answer or (metric.finish is not None and not metric.of_sums)
    is_small = is_needed or len(cost.output_shape) < 2
    return is_small and (clients + 2) * examples * cost.output_bytes <= HELD_BYTES


def forecast_by(runner: Runner, metric: Metric, blend: Blend) -> Forecast:
    """Runs the anchors on every example."""
    examples, cost, count = runner.examples, runner.cost, len(blend.weights)
    everything = np.arange(examples.size)
    if _holds_outputs(metric, cost, examples.size, blend.clients):
        outputs = runner.run_all(blend.anchors, everything, keep_outputs)
        return Forecast(blend, metric, outputs, examples.targets.to(examples.device))
    blending = count * ENTRY_OPERATIONS * np.prod(cost.output_shape) / max(1, cost.operations)
    if blending > 4 + count / 100 or count * examples.size * metric.row_bytes > HELD_BYTES:
        return Forecast(blend, metric, runner.run_all(blend.anchors, everything, metric.keep))

    weights = np.vstack([np.eye(len(blend.anchors)), blend.weights])
    at_once = max(1, runner.sizing.chunk_bytes // (len(weights) * cost.output_bytes))
    streamed = max(1, STREAMED_BYTES // (len(blend.anchors) * cost.output_bytes))

    def rows_of(part: tuple[Tensor, Tensor]) -> Tensor:
        return _kept(metric, _blended(weights, part[0]), part[1])

    pieces = []
    for indices in np.split(everything, range(streamed, examples.size, streamed)):
        outputs = runner.run_all(blend.anchors, indices, keep_outputs).split(at_once, dim=1)
        targets = examples.take(indices)[1].split(at_once)
        pieces += runner.threads.compute(rows_of, zip(outputs, targets, strict=True))
    anchors, table = torch.cat(pieces, dim=1).split([len(blend.anchors), count])
    return Forecast(blend, metric, anchors, table=table)


def _blended(weights: np.ndarray, anchors: Tensor) -> Tensor:
    anchors = anchors.to(torch.promote_types(anchors.dtype, torch.float32))
    return torch.tensordot(torch.from_numpy(weights).to(anchors), anchors, dims=1)


def _kept(metric: Metric, outputs: Tensor, targets: Tensor) -> Tensor:
    """The metric's rows for outputs of the shape (coalition, example, ...)."""
    joined = finite_outputs(outputs.flatten(0, 1))
    joined = joined.clamp(0, 1) if metric.meaning.form == "probabilities" else joined
    return metric.keep(joined, torch.cat([targets] * len(outputs))).unflatten(0, outputs.shape[:2])


class Forecast:
    """`anchors` is (anchor, example, ...): outputs if there are `targets`, or else rows.

    A `table` holds every coalition's rows, made beforehand.
    """

    def __init__(
        self,
        blend: Blend,
        metric: Metric,
        anchors: Tensor,
        targets: Tensor | None = None,
        table: Tensor | None = None,
    ) -> None:
        self.blend, self._metric, self._targets, self._table = blend, metric, targets, table
        self._anchors = anchors.double() if targets is None else anchors
        has_margins = targets is not None and metric.meaning.has_one_answer
        self.counts_classes = has_margins and metric.of_predicted_class
        self.bytes_each = self._anchors[0].nbytes

    @cached_property
    def anchor_rows(self) -> Tensor:
        return self._rows(_blended(np.eye(len(self._anchors)), self._anchors))

    def predict(self, places: np.ndarray | slice) -> tuple[Tensor, np.ndarray]:
        """The metric's rows for these coalitions, and each row's doubt: its error's likely size."""
        distances = self._distances[places, None]
        if self._table is not None:
            return self._table[places].cpu(), distances * self._spread
        blended = _blended(self.blend.weights[places], self._anchors)
        if not self.counts_classes:
            return self._rows(blended), distances * self._spread
        scales = np.maximum(MARGIN_SCALE * distances * self._curvature, 1e-12)
        # The root of the chance of another class, were a margin's error to follow a Laplace law.
        doubts = np.exp(np.minimum(np.abs(self._margins(blended)), 30 * scales) / (-2 * scales))
        doubts += BLIND_SHARE * np.maximum(doubts.mean(axis=1, keepdims=True), 1e-3)
        return self._rows(blended), doubts * (distances > 0)

    def _rows(self, blended: Tensor) -> Tensor:
        targets = self._targets
        return (blended if targets is None else _kept(self._metric, blended, targets)).cpu()

    @cached_property
    def _distances(self) -> np.ndarray:
        """Clients whose outputs are far apart mix least predictably."""
        singles = self._anchors[: self.blend.clients].flatten(1).double()
        gaps = np.nan_to_num(torch.cdist(singles, singles).cpu().numpy(), posinf=0)
        gaps = np.square(gaps / max(gaps.mean(), 1e-300)) + 0.1
        return self.blend.distances(gaps * (1 - np.eye(len(gaps)))).astype(np.float32)

    @cached_property
    def _spread(self) -> np.ndarray:
        """By how much the clients disagree on each example."""
        rows = self.anchor_rows[: self.blend.clients + 1].double()
        if self._metric.keep is keep_outputs:
            chances = self._metric.probabilities(rows.flatten(0, 1))
            rows = rows if chances is None else chances.unflatten(0, rows.shape[:2])
        spread = rows.reshape(*rows.shape[:2], -1).std(0).norm(dim=1).numpy()
        spread = np.nan_to_num(spread / max(spread.mean(), 1e-300))
        return (spread + 2 * BLIND_SHARE).astype(np.float32)

    @cached_property
    def _curvature(self) -> float:
        """How far the full coalition's margins are from those of the clients' mean outputs."""
        weights = np.zeros((2, len(self._anchors)))
        weights[0, : self.blend.clients], weights[1, self.blend.clients] = self.blend.full, 1
        straight, full = self._margins(_blended(weights, self._anchors))
        return float(np.abs(straight.astype(np.float64) - full).mean())

    def _margins(self, outputs: Tensor) -> np.ndarray:
        """How far each coalition's outputs are from changing each example's row."""
        by_class = outputs.reshape(*outputs.shape[:2], -1).mT
        scores = by_class.clone(memory_format=torch.contiguous_format)
        if scores.shape[1] == 1:
            margins = scores[:, 0] - 0.5 * (self._metric.meaning.form == "probabilities")
            return np.nan_to_num(margins.float().cpu().numpy())
        # Accuracy asks only whether the true class leads; F1 asks which one does.
        if self._metric.finish is None and self._targets is not None and self._targets.ndim == 1:
            leaders = self._targets.long().clamp(0, scores.shape[1] - 1).expand(len(scores), 1, -1)
        else:
            leaders = scores.max(1, keepdim=True).indices
        own = scores.gather(1, leaders)[:, 0]
        margins = own - scores.scatter_(1, leaders, -torch.inf).amax(1)
        return np.nan_to_num(margins.float().cpu().numpy())

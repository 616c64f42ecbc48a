"""Screened mode: forecast every coalition's score, and correct the forecast by a random sample.

The sample favours the examples in most doubt and the coalitions that weigh most in the values. It
grows until screening adds little to the error that the validation set's own size gives a value.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ...valuation.stp import size_weights
from .block import Block
from .correction import Residuals, correction_for
from .forecast import Forecast
from .metrics import Metric, Score
from .runner import Runner
from .tally import Evaluation, ScoreTable

TOLERATED = 0.4  # a value's standard error, against the one from the validation set's size
# Bounds are taken for normal errors, and then widened, since real ones have longer tails.
RISK, WIDENING = 0.05, 1.5
CLASS_BOUND = 0.002  # on a score of predicted classes: sought until SPARE_PASSES are spent
SPARE_PASSES = 4
UNSEEN = 0.01  # for each wrong forecast of a class that is found, so many may lie beyond the doubt
ROUNDING = 1e-6  # of a score, between batches of different shapes
FIRST_PASSES = 2.5  # the first sample, in passes over the validation set, with six clients
FIRST_COALITIONS = 128
GROUPS = 4  # of examples, for a metric that has no score for each


def batch_for(examples: int) -> int:
    """A coalition's sample is a multiple of this, on any device, so that all draw the same."""
    return int(np.clip(2 ** math.floor(math.log2(examples / 60)), 8, 128))


def shapley_contrast(members: np.ndarray) -> np.ndarray:
    """Each client's weight on each of these coalitions, in its Shapley value."""
    inside, outside = size_weights(members.shape[1], 1.0)
    sizes = members.sum(axis=1)
    return np.where(members.T, inside[sizes], -outside[sizes])


@dataclass(frozen=True)
class _Draw:
    """A coalition's forecast, and the examples drawn from it, each with its chance of that."""

    at: int
    rows: Tensor
    doubts: np.ndarray
    indices: np.ndarray
    chances: np.ndarray


class Screen:
    """Screens the distinct coalitions `members`, for the values `contrast @ scores`.

    The runner's blocks must hold one coalition each, since each has a sample of its own.
    """

    def __init__(
        self,
        runner: Runner,
        metric: Metric,
        forecast: Forecast,
        members: np.ndarray,
        contrast: np.ndarray,
        seed: int,
    ) -> None:
        self._runner, self._metric, self._forecast = runner, metric, forecast
        self._members, self._contrast, self._seed = members, contrast, seed % 2**64
        self._size, self._batch = runner.examples.size, batch_for(runner.examples.size)
        self._chunk = int(np.clip(runner.sizing.chunk_bytes // forecast.bytes_each, 1, 64))
        self._least_step = forecast.counts_classes / self._size
        self._measured: dict[int, Tensor] = {}  # a coalition's rows, in the order drawn

    def evaluate(self) -> Evaluation | None:
        """None if the metric has no finite score for what was forecast."""
        table, residuals = self._forecast_all()
        scores, threads = table.scores.copy(), self._runner.threads
        rounding = ROUNDING * float(np.median(np.abs(scores)))
        tolerated = TOLERATED * threads.call(partial(self._validation_errors, table))
        tolerated = np.maximum(tolerated, max(rounding, TOLERATED * self._least_step, 1e-30))
        features = self._forecast.blend.features()
        done, wanted = np.zeros(len(scores), dtype=int), self._first_sizes(residuals.doubt)
        while True:
            wanted[2 * wanted > self._size] = self._size
            for draw, measured in self._run(np.flatnonzero(wanted > done), wanted):
                scores[draw.at] = self._compare(draw, measured, residuals)
            if not np.isfinite(np.append(scores, residuals.bias_noise)).all():
                return None
            correction = correction_for(residuals, features, self._least_step)
            errors = correction.errors_of(self._contrast)
            bound = WIDENING * correction.bound(RISK)
            if (errors > tolerated).any():
                weights = np.square(self._contrast / tolerated[:, None]).sum(axis=0)
            elif self._can_sharpen(bound, wanted):
                weights = correction.variances
            else:
                break
            done, wanted = wanted, self._next_sizes(wanted, weights * correction.variances)
        scores = np.clip(scores + correction.shifts, *self._metric.bounds)
        contrasted = table.contrasted
        if contrasted is not None:  # each example takes an equal part of the correction
            contrasted = (
                contrasted + (self._contrast @ (scores - table.scores)).astype(np.float32)[:, None]
            )
        bounds = WIDENING * NormalDist().inv_cdf(1 - RISK / 2) * errors + rounding
        return Evaluation(scores, bound + rounding, "screened", contrasted, bounds)

    def _can_sharpen(self, bound: float, sizes: np.ndarray) -> bool:
        """Few examples can change their class, so a little more work may settle nearly all."""
        goal = max(CLASS_BOUND, 4 * self._least_step)
        has_room = sizes.sum() < SPARE_PASSES * self._size
        return self._forecast.counts_classes and has_room and goal < bound < 8 * goal

    def _score(self, rows: Tensor) -> Score:
        return self._metric.score(rows, lambda: self._runner.examples.targets)

    def _forecast_all(self) -> tuple[ScoreTable, Residuals]:
        count = len(self._members)
        table, residuals = ScoreTable(count, self._contrast), Residuals(*np.zeros((2, count)))

        def predicted(first: int) -> tuple[slice, list[Score]]:
            part = slice(first, first + self._chunk)
            rows, doubts = self._forecast.predict(part)
            residuals.doubt[part] = doubts.sum(axis=1)
            residuals.squared_doubt[part] = np.square(doubts).sum(axis=1)
            return part, list(map(self._score, rows))

        threads = self._runner.threads
        for scored in threads.coordinate(predicted, range(0, count, self._chunk), threads.cores):
            table.enter(*scored)
        return table, residuals

    def _validation_errors(self, table: ScoreTable) -> np.ndarray:
        """The standard error of each value that comes from having only so many examples."""
        if table.contrasted is not None:
            return table.contrasted.std(axis=1, dtype=np.float64) / math.sqrt(self._size)
        anchors, blend = self._forecast.anchor_rows, self._forecast.blend
        shuffled = np.random.default_rng(self._seed).permutation(self._size)
        full, groups = anchors[blend.clients], np.array_split(shuffled, 3 * GROUPS)
        effects = np.array([self._effects(full, self._score(full), one, groups) for one in anchors])
        errors = (self._contrast @ blend.weights @ effects).std(axis=1) * math.sqrt(len(groups))
        return np.sqrt((np.square(errors) + np.square(errors).mean()) / 2)  # each alone is noisy

    def _effects(
        self, rows: Tensor, score: Score, other: Tensor, groups: list[np.ndarray]
    ) -> np.ndarray:
        """How `score` moves when each example takes its row from `other`; or else each group."""
        if score.per_example is not None:
            return (self._score(other).per_example - score.per_example) / self._size  # pyright: ignore[reportOptionalOperand]
        moved = [_replaced(rows, group, other[group]) for group in groups]
        return np.array(
            [0 if torch.equal(one, rows) else self._score(one).score - score.score for one in moved]
        )

    def _first_sizes(self, doubt: np.ndarray) -> np.ndarray:
        """In proportion to what each coalition's error would add to the values."""
        weights = np.linalg.norm(self._contrast, axis=0)
        needs = (weights + weights.mean() / 4 + 1e-30) * doubt
        priorities = needs / np.random.default_rng(self._seed).random(len(needs))
        needs[np.argsort(-priorities)[FIRST_COALITIONS:]] = 0
        passes = FIRST_PASSES * max(1, len(needs) / 64) ** 0.25
        batches = passes * self._size / self._batch * needs / max(needs.sum(), 1e-300)
        return self._batch * np.maximum(needs > 0, batches.round()).astype(int)

    def _next_sizes(self, sizes: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Double the samples that promise most for their cost, up to a third more in all."""
        extra = np.maximum(sizes, self._batch) * (sizes < self._size) * (gains > 0)
        order = np.argsort(-gains / (extra + self._batch))
        chosen = order[np.cumsum(extra[order]) - extra[order] <= sizes.sum() / 3]
        return sizes + extra * np.isin(np.arange(len(sizes)), chosen)

    def _draw(self, places: np.ndarray, sizes: np.ndarray) -> list[_Draw]:
        """Priority sampling: a larger sample holds a smaller one, and chances follow the doubts."""
        draws = []
        for at, rows, doubts in zip(places, *self._forecast.predict(places), strict=True):
            random = np.random.default_rng([self._seed, *np.packbits(self._members[at]).tolist()])
            keys = random.random(self._size) / doubts
            order, size = np.argsort(keys), sizes[at]
            threshold = keys[order[size]] if size < self._size else np.inf
            chances = np.minimum(1, threshold * doubts[order[:size]])
            draws.append(_Draw(at, rows, doubts, order[:size], chances))
        return draws

    def _run(self, places: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[_Draw, Tensor]]:
        """Each of these coalitions' sample, with its measured rows."""
        runner, at_once = self._runner, 8 * self._chunk
        for first in range(0, len(places), at_once):
            some = places[first : first + at_once]
            chunks = np.split(some, range(self._chunk, len(some), self._chunk))
            draws = list(chain(*runner.threads.compute(partial(self._draw, sizes=sizes), chunks)))

            def measure(block: Block, rows: slice, draws: list[_Draw] = draws) -> Tensor:
                draw = draws[rows.start]
                new = draw.indices[len(self._measured.get(draw.at, ())) :]
                return runner.run(block, new, self._metric.keep)[0]

            parts = [rows for _, rows in runner.each_block(self._members[some], measure)]
            fetched = torch.cat(parts).cpu().split(list(map(len, parts)))  # one wait for a device
            for draw, new in zip(draws, fetched, strict=True):
                earlier = self._measured.get(draw.at, new[:0])
                self._measured[draw.at] = torch.cat([earlier, new])
                yield draw, self._measured[draw.at]

    def _compare(self, draw: _Draw, measured: Tensor, residuals: Residuals) -> float:
        """Note the forecast's errors on the sample. Gives the score with the measured rows in."""
        doubts, odds = draw.doubts.astype(np.float64), np.zeros(self._size)
        odds[draw.indices] = 1 / draw.chances - 1
        by_odds = np.flatnonzero(odds)[np.argsort(odds[odds > 0], kind="stable")]
        groups = np.array_split(by_odds, max(1, min(GROUPS, len(by_odds))))
        rows, score = _replaced(draw.rows, draw.indices, measured), self._score(draw.rows)
        errors = self._effects(draw.rows, score, rows, groups)
        sums = np.array([doubts, np.square(doubts), odds * doubts])
        if score.per_example is not None:
            errors, sums = errors[by_odds], sums[:, by_odds]
        else:
            sums = np.transpose([sums[:, group].sum(axis=1) for group in groups])
        unrun, mean_odds = np.delete(doubts, draw.indices), sums[2] / (sums[0] + 1e-300)
        if self._forecast.counts_classes and len(unrun):
            residuals.unseen[draw.at] = UNSEEN * int((rows != draw.rows).sum()) / self._size
        residuals.enter(draw.at, unrun, errors, sums[0], sums[1], mean_odds)
        return self._score(rows).score


def _replaced(rows: Tensor, indices: np.ndarray, others: Tensor) -> Tensor:
    return rows.index_put((torch.from_numpy(indices),), others.to(rows.dtype))

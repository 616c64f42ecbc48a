"""Scores any set of a round's coalitions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ...common.progress import Progress
from ...tasks.batches import State
from ...tasks.devices import repeatable, resolve_device
from .blend import Blend
from .block import Block
from .engine import Engine, RunnerFor
from .forecast import can_forecast, forecast_by
from .frozen import FrozenParts
from .metrics import Metric, Score, keep_outputs, resolve_metric
from .mixing import RoundStates
from .replica import replica
from .runner import Runner
from .screening import Screen, batch_for, shapley_contrast
from .tally import Evaluation, ScoreTable
from .validation_set import ValidationSet

MODES = ("exact", "screened", "auto")
# What `auto` spends on an exact round: about a minute, on a few cores or on one card.
AUTO_EXACT_OPERATIONS = {"cpu": 1e13, "cuda": 5e14}
SCREENED_EXAMPLES = 200  # the fewest that leave a sample anything to save
SAMPLED_OUTPUT_BYTES = 8192


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise ValueError(f"unknown mode {mode!r}: choose {', '.join(MODES)}")


class Evaluator:
    """Made once a run, so that data and graphs are reused. Several threads may call it at once.

    A state may leave out frozen and tied tensors, which then come from `model`. An example whose
    outputs are not finite is scored as zeros, the answer of a model that knows nothing.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Dataset,
        metric: str | Callable[[Tensor, Tensor], Any] | Metric,
        device: torch.device | str | None = None,
        *,
        rewrite: bool = True,
    ) -> None:
        self.device = resolve_device(device)
        placed = replica(model, {}, self.device)
        with repeatable(self.device):
            self.metric = resolve_metric(metric).for_task(placed, data, self.device)
        self._examples = ValidationSet(data, self.device, self.metric)
        self.size = self._examples.size
        self._whole = Engine(placed, self._examples, rewrite)
        self._frozen = FrozenParts(self._whole, model, rewrite)
        self._shapes = {
            name: getattr(value, "shape", None) for name, value in model.state_dict().items()
        }

    @cached_property
    def classes(self) -> np.ndarray | None:
        """Each example's class; None for regression, and where an example has many targets."""
        has_classes = self.metric.meaning.has_classes and self.metric.meaning.has_one_answer
        return self.metric.classes(self._examples.targets) if has_classes else None

    def mode_for(self, mode: str, clients: int) -> str:
        """Whether asking for `mode` gives "exact" or "screened" scores of all the coalitions."""
        if mode == "exact" or not self._screening_saves(clients, 2**clients):
            return "exact"
        if mode == "screened":
            return mode
        operations = self._frozen.operations * self.size * 2.0**clients
        affordable = AUTO_EXACT_OPERATIONS.get(self.device.type, AUTO_EXACT_OPERATIONS["cpu"])
        return "exact" if operations <= affordable else "screened"

    def _screening_saves(self, clients: int, coalitions: int) -> bool:
        enough = coalitions > 2 * (clients + 2) and self.size >= SCREENED_EXAMPLES
        return enough and can_forecast(self.metric, self._whole.cost, self.size, clients)

    def score(self, state: State) -> Score:
        """One model's score."""
        nobody = np.zeros((1, 0), dtype=bool)
        engine, round_ = self._prepared(RoundStates.of(state, [], []))

        def work(runner_for: RunnerFor) -> Score:
            runner = runner_for(nobody)
            return next(runner.each_block(nobody, partial(self._scores, runner)))[1][0]

        return engine.run(round_, self.metric.keep is keep_outputs, work)

    def sample_outputs(
        self, start: State, states: Sequence[State], examples: int
    ) -> tuple[list[Tensor], Tensor] | None:
        """The outputs of `start` and of each state on some evenly spread examples, and the targets.

        None if an example's outputs are too many to keep.
        """
        if self._whole.cost.output_bytes > SAMPLED_OUTPUT_BYTES:
            return None
        indices = np.linspace(0, self.size - 1, min(examples, self.size)).astype(int)
        members = np.eye(len(states) + 1, len(states), -1, dtype=bool)
        engine, round_ = self._prepared(RoundStates.of(start, states, [1] * len(states)))
        outputs = engine.run(
            round_,
            True,
            lambda runner_for: runner_for(members).run_all(members, indices, keep_outputs).cpu(),
        )
        return list(outputs), self._examples.targets[torch.from_numpy(indices)]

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
        """Score the coalitions in the rows of `members`, a boolean array (coalitions, clients).

        A state of None is an absent client. Screening aims its sample at `contrast @ scores`, or
        else at the Shapley values. It gives way to exact mode where the coalitions or examples are
        too few for it to save anything, and where an update is not finite.
        """
        check_mode(mode)
        round_ = RoundStates.of(start, states, weights)
        members = np.asarray(members)
        if members.dtype != bool or members.shape[1:] != (len(states),):
            raise ValueError(f"members must be a boolean array (coalitions, {len(states)})")
        if contrast is not None and np.shape(contrast)[1:] != (len(members),):
            raise ValueError(f"contrast must have one column a coalition, {len(members)} in all")
        if not len(members):
            nothing = None if contrast is None else np.zeros((len(contrast), self.size), np.float32)
            return Evaluation(np.empty(0), 0.0, "exact", None if self.metric.finish else nothing)

        distinct, places = _distinct(members & round_.present)
        if contrast is not None:
            merged = np.zeros((len(distinct), len(contrast)), dtype=np.float32)
            np.add.at(merged, places, np.transpose(contrast))
            contrast = merged.T
        screens = self.mode_for(mode, len(states)) == "screened" and self._screening_saves(
            int(round_.present.sum()), len(distinct)
        )
        engine, round_ = self._prepared(round_)
        work = partial(self._exact, distinct, contrast)
        if screens:
            work = partial(self._screened, round_, distinct, contrast, seed)
        result = engine.run(round_, self.metric.keep is keep_outputs, work)
        return replace(result, scores=result.scores[places])

    def _prepared(self, round_: RoundStates) -> tuple[Engine, RoundStates]:
        for name, tensor in round_.start.items():
            if self._shapes.get(name) != tensor.shape:
                raise ValueError(f"the model has no {name!r} of shape {tuple(tensor.shape)}")
        return self._frozen.without(round_)

    def _scores(self, runner: Runner, block: Block, _rows: slice) -> list[Score]:
        kept = runner.run(block, np.arange(self.size), self.metric.keep).cpu()
        return [self.metric.score(rows, lambda: self._examples.targets) for rows in kept]

    def _exact(
        self, members: np.ndarray, contrast: np.ndarray | None, runner_for: RunnerFor
    ) -> Evaluation:
        runner, table = runner_for(members), ScoreTable(len(members), contrast)
        progress = Progress("Scoring coalitions", len(members))
        for rows, scores in runner.each_block(members, partial(self._scores, runner)):
            table.enter(rows, scores)
            progress.advance(len(scores))
        return Evaluation(table.scores, 0.0, "exact", table.contrasted)

    def _screened(
        self,
        round_: RoundStates,
        members: np.ndarray,
        contrast: np.ndarray | None,
        seed: int,
        runner_for: RunnerFor,
    ) -> Evaluation:
        blend = Blend(round_, members)
        runner = runner_for(blend.anchors)
        if not runner.mixer.is_bounded:
            return self._exact(members, contrast, runner_for)
        forecast = forecast_by(runner, self.metric, blend)
        values = shapley_contrast(members[:, round_.present]) if contrast is None else contrast
        at_once = 4 if self.device.type == "cuda" else 1  # on a card, each launch should do more
        single = runner_for(members, at_once * batch_for(self.size))
        result = Screen(single, self.metric, forecast, members, values, seed).evaluate()
        if result is None:
            return self._exact(members, contrast, runner_for)
        asked = contrast is not None
        return result if asked else replace(result, contrasted=None, contrast_bounds=None)


def _distinct(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each row's place among them."""
    keys = np.packbits(members, axis=1)
    _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return members[firsts], places.ravel()

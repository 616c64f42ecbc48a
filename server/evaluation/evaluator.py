"""Scores any set of a round's coalitions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ...tasks.batches import State, best_device
from .block import Block, Mixer
from .examples import Examples
from .metrics import Metric, Score, class_numbers, resolve_metric
from .mixing import Round
from .planning import Planner
from .replica import replica
from .runner import Runner
from .screening import Screen
from .sizing import Sizing
from .workers import Workers

logger = logging.getLogger(__name__)

MODES = ("exact", "screened", "auto")
AUTO_EXACT_CLIENTS = 8
MAX_HALVINGS = 12


@dataclass(frozen=True)
class Evaluation:
    """`error_bound` is the audited 95% bound on each score's error, and 0 in exact mode.

    `contrasted` is `contrast @ per-example scores`, where the metric is a mean over examples.
    """

    scores: np.ndarray
    error_bound: float
    mode: str
    contrasted: np.ndarray | None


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
    ) -> None:
        self.metric = resolve_metric(metric)
        self.device = _resolve_device(device)
        self._examples = Examples(data, self.device)
        self.size = self._examples.size
        self._model = replica(model, {}, self.device)
        self._shapes = {
            name: getattr(value, "shape", None) for name, value in model.state_dict().items()
        }
        self._planner = Planner(self._model, self._examples)

    @cached_property
    def classes(self) -> np.ndarray | None:
        """Each example's class; None for regression, and where an example has many targets."""
        if self.metric.name == "mse" or self._examples.first_target.ndim > 2:
            return None
        classes = class_numbers(self._examples.targets)
        if classes is None:
            return None
        # Prices and counts are whole numbers too.
        real = self._examples.first_target.is_floating_point() and self.metric.name == "loss"
        return None if real and classes.max() > 1 else classes.numpy()

    @property
    def can_screen(self) -> bool:
        return self.metric.of_predicted_class and self.classes is not None

    def score(self, state: State) -> Score:
        """One model's score."""
        nobody = np.zeros((1, 0), dtype=bool)

        def work(runner: Runner) -> Score:
            return next(self._exact(runner, nobody))[1][0]

        return self._within_memory(Round.of(state, [], []), nobody, work)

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

        A state of None is an absent client. Screening gives way to exact mode where the metric
        rules it out, or where the coalitions or examples are too few for it to save anything.
        """
        check_mode(mode)
        round_ = Round.of(start, states, weights)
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
        wanted = mode == "screened" or (mode == "auto" and len(states) > AUTO_EXACT_CLIENTS)
        work = partial(self._tabulate, distinct, contrast, seed if wanted else None)
        result = self._within_memory(round_, distinct, work)
        return Evaluation(result.scores[places], result.error_bound, result.mode, result.contrasted)

    def _within_memory(self, round_: Round, members: np.ndarray, work: Callable) -> Any:
        for name, tensor in round_.start.items():
            if self._shapes.get(name) != tensor.shape:
                raise ValueError(f"the model has no {name!r} of shape {tuple(tensor.shape)}")
        workers = Workers(self.device)
        mixer = Mixer(self._model, self.device, round_.to(self.device))
        state_bytes = sum(tensor.nbytes for tensor in round_.start.values())

        def attempt(halvings: int) -> Any:
            sizing = Sizing.on(self.device, state_bytes, self._examples.streamed, halvings)
            plan = workers.call(partial(self._planner.plan, mixer, members, sizing, workers))
            at_once = sizing.blocks_at_once(plan.width, workers.cores)
            return work(Runner(mixer, self._examples, plan, workers, at_once))

        for halvings in range(MAX_HALVINGS):
            try:
                return attempt(halvings)
            except torch.OutOfMemoryError:
                logger.info("The device ran out of memory: halving the blocks")
        return attempt(MAX_HALVINGS)

    def _exact(self, runner: Runner, members: np.ndarray) -> Iterator[tuple[Any, list[Score]]]:
        def work(block: Block, _rows: slice) -> list[Score]:
            kept = runner.run(block, np.arange(self.size), self.metric.keep)
            return [self.metric.score(rows, lambda: self._examples.targets) for rows in kept]

        return runner.each_block(members, work)

    def _tabulate(
        self, members: np.ndarray, contrast: np.ndarray | None, seed: int | None, runner: Runner
    ) -> Evaluation:
        screen = None
        if seed is not None and self.can_screen and self.classes is not None:
            screen = Screen.if_worthwhile(runner, self.metric, self.classes, members, seed)
        scores = np.empty(len(members))
        contrasted, bound = None, 0.0
        for rows, results in screen.scores() if screen else self._exact(runner, members):
            scores[rows] = [result.score for result in results]
            bound = max(bound, *(result.error_bound for result in results))
            if contrast is not None and results[0].per_example is not None:
                per_example = np.array([result.per_example for result in results], np.float32)
                # einsum, unlike a BLAS product, wakes no threads and sums in one order.
                term = np.einsum("mk,ke->me", contrast[:, rows], per_example)
                contrasted = term if contrasted is None else contrasted + term
        return Evaluation(scores, bound, "screened" if bound else "exact", contrasted)


def _distinct(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each row's place among them."""
    keys = np.packbits(members, axis=1)
    _, firsts, places = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return members[firsts], places.ravel()


def _resolve_device(device: torch.device | str | None) -> torch.device:
    try:
        chosen = best_device() if device is None else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"unknown device {device!r}: choose cpu or cuda") from error
    if chosen.type != "cuda":
        return chosen
    if not torch.cuda.is_available():
        raise ValueError("there is no CUDA device: choose cpu")
    # The current device is a thread's own, and the work runs on other threads.
    return chosen if chosen.index is not None else torch.device("cuda", torch.cuda.current_device())

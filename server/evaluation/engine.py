"""One model on one set of examples: makes each round's runners, within the device's memory."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import torch
from torch import nn

from ...tasks.devices import repeatable
from .arithmetic import PassCost, cost_of
from .block import Mixer
from .mixing import RoundStates
from .replica import replica
from .runner import Runner
from .scheduling import MEASURED_ON, Scheduler
from .sizing import Sizing, cuda_room
from .threads import Threads
from .validation_set import ValidationSet

logger = logging.getLogger(__name__)


MAX_HALVINGS = 12


class RunnerFor(Protocol):
    def __call__(self, members: np.ndarray, single_batch: int | None = None) -> Runner:
        """With `single_batch`, each block is one coalition, and a batch has at most that size."""
        ...


class Engine:
    """`model` must be on the examples' device, and is never changed."""

    def __init__(self, model: nn.Module, examples: ValidationSet, rewrite: bool) -> None:
        self.model, self.examples = model, examples
        self._cores = torch.get_num_threads() if examples.device.type == "cpu" else 1
        self._scheduler = Scheduler(model, examples, rewrite)

    @property
    def threads(self) -> Threads:
        return Threads(self._cores)

    @cached_property
    def cost(self) -> PassCost:
        inputs, _ = self.examples.take(np.zeros(MEASURED_ON, dtype=int))
        return self.threads.call(lambda: cost_of(replica(self.model, {}), inputs, MEASURED_ON))

    def run[Result](
        self, round_: RoundStates, holds_outputs: bool, work: Callable[[RunnerFor], Result]
    ) -> Result:
        """`holds_outputs` says that `work` keeps every output of a block's coalitions."""
        examples, device, threads = self.examples, self.examples.device, self.threads

        def attempt(halvings: int) -> Result:
            # Where memory is short, the clients' states stay here, and cross a piece at a time.
            mixer = Mixer(self.model, round_.to(device, states_too=not halvings))
            output_bytes = max(1, self.cost.output_bytes)
            kept = examples.size * (output_bytes if holds_outputs else 8)
            room = cuda_room(device, halvings)
            sizes = partial(Sizing, mixer.weight_bytes, kept, output_bytes, examples.streamed, room)

            def runner_for(members: np.ndarray, single_batch: int | None = None) -> Runner:
                sizing = sizes(single_batch)
                schedule = threads.call(
                    lambda: self._scheduler.schedule(mixer, members, sizing, threads)
                )
                return Runner(mixer, examples, schedule, sizing, threads, self.cost)

            return work(runner_for)

        with repeatable(device):
            for halvings in range(MAX_HALVINGS):
                try:
                    return attempt(halvings)
                except torch.OutOfMemoryError:
                    logger.info("The device ran out of memory: halving the blocks")
            return attempt(MAX_HALVINGS)

"""Runs one round's coalition models, a block at a time, on any of the validation examples."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from ...common.progress import Progress
from .arithmetic import PassCost
from .block import Block, Mixer
from .metrics import finite_outputs, keep_outputs
from .scheduling import Pass, Schedule, cut
from .sizing import Sizing
from .stacked.operators import DivergedError
from .stacked.program import Program
from .threads import Threads
from .validation_set import ValidationSet

logger = logging.getLogger(__name__)

Keep = Callable[[Tensor, Tensor], Tensor]
Batch = tuple[Pass, np.ndarray]

TASK_EXAMPLES = 256  # enough rows for the linear layers at the head of a network


@dataclass(frozen=True)
class Runner:
    mixer: Mixer
    examples: ValidationSet
    schedule: Schedule
    sizing: Sizing
    threads: Threads
    cost: PassCost

    @cached_property
    def _shares_batches(self) -> bool:
        """Among the cores. A screened coalition is too little work to pass between threads."""
        return not self.sizing.single_batch or self._blocks_at_once <= self.threads.cores

    @property
    def _blocks_at_once(self) -> int:
        return self.sizing.blocks_at_once(self.schedule.width, self.threads.cores)

    def each_block[Result](
        self, members: np.ndarray, work: Callable[[Block, slice], Result]
    ) -> Iterator[tuple[slice, Result]]:
        """`work(block, its rows of members)` for each block, in order."""
        firsts = range(0, len(members), self.schedule.width)
        parts = [slice(first, min(first + self.schedule.width, len(members))) for first in firsts]

        def start(rows: slice) -> tuple[slice, Result]:
            block = Block(self.mixer, members[rows])
            for step in self.schedule.passes.values():
                with suppress(DivergedError):  # each batch then falls back
                    _ = block.prepare(step.program) if step.program else block.state
            return rows, work(block, rows)

        return self.threads.coordinate(
            start, parts, self._blocks_at_once - (not self._shares_batches)
        )

    def run_all(self, members: np.ndarray, indices: np.ndarray, keep: Keep) -> Tensor:
        progress, kept = Progress("Running models", len(members)), []
        for _, block in self.each_block(members, lambda block, _: self.run(block, indices, keep)):
            kept.append(block)
            progress.advance(len(block))
        return torch.cat(kept)

    def run(self, block: Block, indices: np.ndarray, keep: Keep) -> Tensor:
        """`keep(outputs, targets)` for each coalition and example, on the device."""
        lengths = self.examples.lengths
        order = None if lengths is None else np.argsort(-lengths[indices], kind="stable")
        batches = list(self._batches(indices if order is None else indices[order]))
        batch = batches[0][0].batch
        fitting = self.sizing.outputs_at_once // (block.width * batch)
        step = max(1, min(fitting, max(4, TASK_EXAMPLES // batch)))
        tasks = [batches[first : first + step] for first in range(0, len(batches), step)]
        each = self.threads.compute if self._shares_batches else map
        kept = torch.cat(list(each(partial(self._task, block, keep), tasks)), dim=1)
        return kept if order is None else kept[:, np.argsort(order)]

    def _batches(self, indices: np.ndarray) -> Iterator[Batch]:
        lengths, first = self.examples.lengths, 0
        while first < len(indices):
            step = self.schedule.pass_for(None if lengths is None else int(lengths[indices[first]]))
            yield step, indices[first : first + step.batch]
            first += step.batch

    def _task(self, block: Block, keep: Keep, batches: list[Batch]) -> Tensor:
        pieces = []
        for step, group in groupby(batches, key=itemgetter(0)):
            parts = [indices for _, indices in group]
            if step.program is not None:
                try:
                    pieces.append(self._by_graph(block, keep, step, step.program, parts))
                    continue
                except DivergedError as error:
                    logger.debug("Running a batch by the model's own forward pass: %s", error)
            pieces += [self._by_own_forward(block, keep, step, indices) for indices in parts]
        return torch.cat(pieces, dim=1)

    def _by_graph(
        self, block: Block, keep: Keep, step: Pass, program: Program, parts: list[np.ndarray]
    ) -> Tensor:
        count = sum(map(len, parts))
        # A graph knows one shape, so the last batch is filled with repeats.
        filled = [*parts[:-1], np.resize(parts[-1], step.batch)]
        inputs, targets = zip(*map(self.examples.take, filled), strict=True)
        outputs = block.run(program, [cut(batch, step.length) for batch in inputs])
        wanted = torch.cat([torch.cat(targets)[:count]] * block.width)
        rows = self._kept(keep, outputs[:, :count].flatten(0, 1), wanted)
        return rows.unflatten(0, (block.width, -1))

    def _by_own_forward(self, block: Block, keep: Keep, step: Pass, indices: np.ndarray) -> Tensor:
        inputs, targets = self.examples.take(indices)
        inputs = cut(inputs, step.length if self.examples.masked else None)

        def kept(member: int) -> Tensor:
            outputs = block.run_own_forward(member, inputs)
            squeezed = len(indices) == 1 and outputs.ndim == len(
                self.cost.output_shape
            )  # by `squeeze()`
            return self._kept(keep, outputs[None] if squeezed else outputs, targets)

        return torch.stack([kept(member) for member in range(block.width)])

    def _kept(self, keep: Keep, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs = finite_outputs(outputs)
        if keep is keep_outputs and outputs.shape[1:] != self.cost.output_shape:
            whole = outputs.new_zeros(
                len(outputs), *self.cost.output_shape
            )  # as if texts were uncut
            whole[tuple(map(slice, outputs.shape))] = outputs
            return whole
        return keep(outputs, targets)

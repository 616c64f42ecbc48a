"""Measures a round's updates against one another and the past, so that reports need no tensors."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from ...common.seeds import derive_seed
from ...tasks.batches import State
from ..ledger import RunRecord
from ..ledger.measures import MEASURES, blank, to_stored
from ..ledger.records import Arrays
from .sketches import Sketcher, Summary

REMEMBERED_ROUNDS = 100  # beside the first; a copy of an older update matches the last copy
SCALE_FREE_DIMENSION = 4  # in fewer, different updates are often parallel
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Trace:
    """What the ledger keeps of a model or a step. `label` says whose it is, or which round's."""

    label: int
    sketch: np.ndarray
    sample: np.ndarray

    @classmethod
    def stored(cls, label: int, arrays: Arrays) -> Self:
        return cls(label, arrays["sketch"], arrays["sample"])

    @cached_property
    def direction(self) -> np.ndarray:
        return _unit(self.sketch)

    def step_to(self, later: Trace, label: int) -> Trace:
        return Trace(label, later.sketch - self.sketch, later.sample - self.sample)

    def arrays(self, dtype: type) -> Arrays:
        both = {"sketch": self.sketch, "sample": self.sample}
        return {key: one.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(dtype) for key, one in both.items()}


def measure_round(
    run: RunRecord,
    start: State,
    states: Mapping[str, State],
    buffers: Collection[str],
    privacy: Mapping[str, Arrays],
) -> tuple[Arrays, dict[str, Arrays]]:
    """Arrays for the round's record, and for each update's."""
    floating = [name for name in sorted(start) if start[name].is_floating_point()]
    weights = [name for name in floating if name not in buffers and start[name].numel()]
    if not weights:
        return {}, {}
    # Clients lack the validation data, so they cannot know which entries are looked at.
    sketcher = Sketcher(start, weights, derive_seed(run.config.seed, run.header.validation))
    whole, steps = sketcher.summarise(states)
    kept = slice(sketcher.dimension)
    model = Trace(len(run.rounds) + 1, whole.sketch[kept], sketcher.sample(start))
    traces = {
        client: Trace(place, steps[client].sketch[kept], sketcher.sample(state) - model.sample)
        for place, (client, state) in enumerate(states.items())
    }
    resolution = max(
        torch.finfo(torch.float32).eps, *(torch.finfo(start[n].dtype).eps for n in weights)
    )
    past = _Past(run, model, sketcher)
    found = {}
    for client, state in states.items():
        measures, step = blank(), steps[client]
        size = max(whole.length, step.length) or 1.0
        remains = math.sqrt(step.remainder)
        measures["dimension"], measures["matrices"] = sketcher.dimension, len(sketcher.matrices)
        measures["resolution"] = resolution
        measures["step"], measures["remains"] = step.length / size, remains / size
        measures["density"] = step.nonzero / sketcher.parameters
        measures["buffers_moved"] = any(
            not torch.equal(state[name], start[name]) for name in floating if name in buffers
        )
        measures["declared_noise"] = _borne_out(privacy[client], step, sketcher.parameters) / size
        # One who sends random weights has not stepped from the model, but thrown it away.
        measures["pattern"] = sketcher.pattern_of(state, as_step=step.length <= remains)
        others = [trace for name, trace in traces.items() if name != client]
        if traces[client].sketch.any():
            past.compare(client, traces[client], others, measures, resolution * size)
        found[client] = traces[client].arrays(np.float32) | {MEASURES: to_stored(measures)}
    # Global steps are differences of these, which float32 would blur.
    return model.arrays(np.float64), found


class _Past:
    def __init__(self, run: RunRecord, model: Trace, sketcher: Sketcher) -> None:
        rounds = run.rounds[:1] + run.rounds[1:][-REMEMBERED_ROUNDS:]
        self._model = model
        self._sketcher = sketcher
        self._models = {
            r.number: Trace.stored(r.number, r.arrays) for r in rounds if "sketch" in r.arrays
        }
        earlier = list(self._models.values())
        self._steps = [old.step_to(new, old.label) for old, new in pairwise([*earlier, model])]
        self._course = self._steps + [model.step_to(old, -old.label) for old in earlier[:-1]]
        self._own: dict[str, list[Trace]] = defaultdict(list)
        for record in rounds:
            for update in record.updates:
                if update.arrays and "sketch" in update.arrays and record.number in self._models:
                    self._own[update.client].append(Trace.stored(record.number, update.arrays))

    def compare(
        self, client: str, step: Trace, others: list[Trace], measures: np.ndarray, error: float
    ) -> None:
        """Fill in `measures`. `error` is the length of the rounding in a model's weights."""
        own, model = self._own[client], self._model.sketch
        crowd = sum((other.direction for other in others), np.zeros_like(model))
        related = [crowd, *(trace.sketch for trace in own[-1:] + self._steps[-1:])]
        # Weight decay points along the model, and so does the way from it to any random one.
        axis = _unit(model)
        mine, *theirs = (_unit(v - (v @ axis) * axis) for v in (step.sketch, *related))
        cosines = [mine @ other for other in theirs if other.any()]
        if cosines:
            measures["agreement"] = (len(model) - 1) * np.square(cosines).mean()
        measures["sample_pattern"] = self._sketcher.pattern_in(step.sample)
        if measures["matrices"] < 2 and _only_signs(step.sample):
            return
        for kind, candidates in (("own", own), ("course", self._course), ("twin", others)):
            if match := _nearest(step, candidates, error, self._sketcher):
                measures[kind] = match
                if kind == "own":
                    then = self._models[match[0]].sketch
                    length = max(np.linalg.norm(model), np.linalg.norm(then))
                    measures["drift"] = np.linalg.norm(model - then) / (length or 1)


def _nearest(
    step: Trace, candidates: Sequence[Trace], error: float, sketcher: Sketcher
) -> tuple[int, float, float, float] | None:
    """A MATCH. Of several that are about as near, the first: it is what the others copied."""
    sketches = np.array([other.sketch for other in candidates], dtype=np.float64, ndmin=2)
    lengths, length = np.linalg.norm(sketches, axis=1), float(np.linalg.norm(step.sketch))
    usable = np.flatnonzero(lengths > 100 * error)
    if len(usable) == 0:
        return None
    sketches, lengths = sketches[usable], lengths[usable]
    scales = np.einsum("ij,j", sketches, step.sketch) / lengths**2
    if len(step.sketch) < SCALE_FREE_DIMENSION:
        scales[:] = 1
    distances = np.linalg.norm(step.sketch - scales[:, None] * sketches, axis=1) / length
    roundings = 2 * error / np.minimum(lengths, length)
    best = int(distances.argmin())
    if distances[best] < 0.5:
        best = int(np.argmax(distances <= max(1.2 * distances[best], roundings[best])))
    chosen = candidates[int(usable[best])]
    along = _unit(chosen.sample.astype(np.float64))
    residue = sketcher.pattern_in(step.sample - (step.sample @ along) * along)
    return chosen.label, distances[best], roundings[best], residue


def _only_signs(sample: np.ndarray) -> bool:
    """As after one step of Adam. In a small model, honest updates of this kind often coincide."""
    sizes = np.abs(sample[sample != 0])
    return len(sizes) > 1 and bool(sizes.min() > 0.99 * sizes.max())


def _borne_out(privacy: Arrays, step: Summary, parameters: int) -> float:
    """The length of the declared noise, or 0 if the step is too short or too long to have it."""
    if not privacy:
        return 0.0
    clip = float(privacy["clip"])
    deviation = clip * float(privacy["noise_multiplier"])
    length, slack = deviation * math.sqrt(parameters), 5 * deviation
    return length if 0.9 * length - slack <= step.length <= 1.1 * (length + clip) + slack else 0.0


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)

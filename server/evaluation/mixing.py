"""Coalition models: weighted means of the clients' trained states."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ...tasks.batches import State

PIECE = 2**18  # entries mixed at a time, so that a large tensor needs no large scratch space
SMALL_ENTRIES = 2**24  # of all clients, that are mixed by one product
# Larger weights can overflow, and a fused activation does not pass NaN on as the model's own does.
LARGEST_WEIGHT = 1e6


@torch.no_grad()
def _means(start: Tensor, tensors: Sequence[Tensor], fractions: np.ndarray) -> Tensor:
    """start + Σ fraction · (tensor − start) for each row of `fractions`, stacked."""
    whole = not (start.is_floating_point() or start.is_complex())
    precise = torch.float64 if whole else torch.promote_types(start.dtype, torch.float32)
    means = start.new_empty((len(fractions), start.numel()))
    flat_start = start.reshape(-1)
    shares = [
        (tensor.reshape(-1), column.tolist())
        for tensor, column in zip(tensors, fractions.T, strict=True)
        if column.any()
    ]
    for first in range(0, start.numel(), PIECE):
        piece = slice(first, first + PIECE)
        origin = flat_start[piece].to(precise)
        steps = origin.new_zeros((len(fractions), len(origin)))
        rows = steps.unbind()
        for tensor, column in shares:
            update = tensor[piece].to(origin) - origin
            # Not a matrix product: 0 × NaN would carry a broken update into other coalitions.
            for row, fraction in zip(rows, column, strict=True):
                if fraction:
                    row.add_(update, alpha=fraction)
        if whole:
            means[:, piece] = steps.round_().long() + flat_start[piece].long()
            continue
        if origin.is_cuda or not origin.sum().isfinite():
            steps.masked_fill_(~origin.isfinite(), 0)  # a mask of infinities stays one
        means[:, piece] = steps.add_(origin)
    return means.view(len(fractions), *start.shape)


@dataclass(frozen=True)
class RoundStates:
    """A round's starting state and what each client made of it. An absent client weighs zero."""

    start: State
    states: Sequence[State | None]
    weights: np.ndarray

    @classmethod
    def of(
        cls, start: State, states: Sequence[State | None], weights: Sequence[float]
    ) -> RoundStates:
        if len(weights) != len(states):
            raise ValueError(f"{len(states)} states need as many weights, not {len(weights)}")
        if not all(math.isfinite(weight) and weight >= 0 for weight in weights):
            raise ValueError("weights must be finite and not negative")
        for client, state in enumerate(states):
            for name, tensor in start.items() if state is not None else ():
                if state and getattr(state.get(name), "shape", None) == tensor.shape:
                    continue
                raise ValueError(f"state {client} needs {name!r} of shape {tuple(tensor.shape)}")
        present = np.array([state is not None for state in states], dtype=bool)
        return cls(start, states, np.array([float(weight) for weight in weights]) * present)

    @property
    def present(self) -> np.ndarray:
        return self.weights > 0

    def is_bounded(self, names: Iterable[str]) -> bool:
        """Whether these tensors are finite and of a usual size, in every state."""
        tensors = (tensor for name in names for tensor in self.sources(name))
        ends = [
            end
            for one in tensors
            if one.is_floating_point() and one.numel()
            for end in one.aminmax()
        ]
        return not ends or bool(
            torch.stack([end.to(ends[0]) for end in ends]).abs().max() < LARGEST_WEIGHT
        )

    def to(self, device: torch.device, *, states_too: bool = True) -> RoundStates:
        def moved(state: State) -> State:
            return {name: state[name].to(device) for name in self.start}

        states = [state and moved(state) for state in self.states] if states_too else self.states
        return RoundStates(moved(self.start), states, self.weights)

    def renamed(self, names: dict[str, str]) -> RoundStates:
        """With these tensors alone, each under its new name."""

        def chosen(state: State) -> State:
            return {new: state[old] for old, new in names.items()}

        states = [state and chosen(state) for state in self.states]
        return RoundStates(chosen(self.start), states, self.weights)

    def fractions(self, members: np.ndarray) -> np.ndarray:
        """Each client's part of each coalition's weight; all zero where there is no update."""
        weights = members * self.weights
        totals = weights.sum(axis=1, keepdims=True)
        return weights / np.where(totals > 0, totals, 1)

    def sources(self, name: str) -> list[Tensor]:
        """What every coalition's tensor is a mean of: the start's and each present client's."""
        states = compress(self.states, self.present)
        return [self.start[name], *(state[name] for state in states if state)]

    def mix(self, name: str, members: np.ndarray) -> Tensor:
        """A tensor of the coalitions in the rows of `members`, stacked on a new first axis."""
        start, *trained = self.sources(name)
        return _means(start, trained, self.fractions(members)[:, self.present])

    @torch.no_grad()
    def mix_for_scoring(self, name: str, members: np.ndarray) -> Tensor:
        """`mix` up to rounding, but three times as fast: it sums states, not their steps."""
        start, *trained = self.sources(name)
        if start.dtype != torch.float32:
            return self.mix(name, members)
        stack = start.new_empty((len(members), *start.shape))
        for mean, fractions in zip(stack, self.fractions(members)[:, self.present], strict=True):
            parts = [(t, float(f)) for t, f in zip(trained, fractions, strict=True) if f]
            (first, fraction), *others = parts or [(start, 1.0)]
            torch.mul(first.to(start), fraction, out=mean)
            for tensor, fraction in others:
                mean.add_(tensor.to(start), alpha=fraction)
        return stack


class SmallTensors:
    """A round's small tensors laid end to end, so that one product mixes them all for a block.

    Mixed one by one, they would cost more in calls than in arithmetic.
    """

    def __init__(self, round_: RoundStates) -> None:
        self._round, room = round_, SMALL_ENTRIES // max(1, len(round_.states))
        self._names: list[str] = []
        for name, tensor in round_.start.items() if round_.present.any() else ():
            if tensor.dtype == torch.float32 and tensor.numel() <= min(PIECE, room):
                self._names.append(name)
                room -= tensor.numel()
        if self._names:
            by_state = zip(*map(round_.sources, self._names), strict=True)
            start, *states = (torch.cat([one.flatten() for one in each]) for each in by_state)
            self._start = start.detach()
            self._updates = (
                torch.stack([state.detach().to(start) for state in states]) - self._start
            )
            if not self._updates.isfinite().all():  # 0 × NaN would spoil other coalitions
                self._names = []

    def mix(self, members: np.ndarray) -> State:
        if not self._names:
            return {}
        fractions = self._round.fractions(members)[:, self._round.present]
        mixed = torch.addmm(self._start, torch.from_numpy(fractions).to(self._start), self._updates)
        starts = [self._round.start[name] for name in self._names]
        parts = mixed.split([start.numel() for start in starts], dim=1)
        return {
            name: part.reshape(len(members), *start.shape).contiguous()
            for name, start, part in zip(self._names, starts, parts, strict=True)
        }


def weighted_mean(start: State, states: Sequence[State | None], weights: Sequence[float]) -> State:
    """start + Σ w·Δ / Σ w, summed in client order. An absent client adds no update and no weight.

    Integer buffers are rounded and keep their type. The result shares no memory with its inputs.
    """
    round_ = RoundStates.of(start, states, weights)
    return {name: round_.mix(name, round_.present[None])[0] for name in start}

"""Coalition models: weighted means of the clients' trained states."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...tasks.batches import State


@torch.no_grad()
def mean_tensor(start: Tensor, tensors: Sequence[Tensor], fractions: Sequence[float]) -> Tensor:
    whole = not (start.is_floating_point() or start.is_complex())
    origin = start.to(torch.float64 if whole else torch.promote_types(start.dtype, torch.float32))
    step = torch.zeros_like(origin)
    for tensor, fraction in zip(tensors, fractions, strict=True):
        if fraction:
            step.add_(tensor.to(origin) - origin, alpha=fraction)
    if whole:
        return (start.long() + step.round_().long()).to(start.dtype)
    if not origin.sum().isfinite():  # a mask of infinities stays one, where inf − inf would not
        step.masked_fill_(~origin.isfinite(), 0)
    return step.add_(origin).to(start.dtype)


def weighted_mean(start: State, states: Sequence[State | None], weights: Sequence[float]) -> State:
    """start + Σ w·Δ / Σ w, summed in client order. An absent client adds no update and no weight.

    Integer buffers are rounded and keep their type. The result shares no memory with its inputs.
    """
    pairs = zip(states, weights, strict=True)
    present = [(state, float(weight)) for state, weight in pairs if state is not None and weight]
    total = sum(weight for _, weight in present)
    fractions = [weight / total for _, weight in present]
    return {
        name: mean_tensor(tensor, [state[name] for state, _ in present], fractions)
        for name, tensor in start.items()
    }

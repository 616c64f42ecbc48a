"""Finds updates so large that the mean would be theirs alone."""

import math
from collections.abc import Collection, Mapping
from statistics import median_high

import torch

from ...tasks.batches import State

# How many times its peers' step an update may take. Buffers hold statistics of the data, which
# differ far more between honest clients than their steps do.
PARAMETER_LIMIT = 10
BUFFER_LIMIT = 1000
# With no peer to compare with: how many times the model's own size.
LONE_LIMIT = 1000
_PIECE = 1 << 20


def enormous_updates(
    start: State,
    states: Mapping[str, State],
    weights: Mapping[str, int],
    buffers: Collection[str],
    noise: Mapping[str, float] | None = None,
) -> dict[str, str]:
    """The reason for each client whose step is far beyond its peers' and larger than the model.

    `noise` has the deviation of each declared privacy noise, which is allowed on top.
    """
    floating = [name for name, tensor in start.items() if tensor.is_floating_point()]
    groups = [
        ("weights", [name for name in floating if name not in buffers], PARAMETER_LIMIT),
        ("buffers", [name for name in floating if name in buffers], BUFFER_LIMIT),
    ]
    reasons = {}
    for what, names, factor in groups:
        size = _distance(start, None, names)
        entries = sum(start[name].numel() for name in names)
        steps = {client: _distance(state, start, names) for client, state in states.items()}
        for client, step in steps.items():
            # More examples mean more steps of training, so a peer's step is scaled up to match.
            peers = [
                other * max(1, weights[client] / weights[peer])
                for peer, other in steps.items()
                if peer != client and other > 0
            ]
            lone = LONE_LIMIT * factor / PARAMETER_LIMIT * max(size, 1)
            # The higher median, so that half of all clients must take small steps to reject one.
            limit = max(size, factor * median_high(peers)) if peers else lone
            # Gaussian noise is longer than this once in 10^8 times.
            declared = (noise or {}).get(client, 0) * (math.sqrt(entries) + 6)
            # Or anyone could wreck the model by declaring noise.
            drowns = declared * weights[client] / sum(weights.values()) > limit
            if step > limit + (0 if drowns else declared):
                reasons[client] = (
                    f"it moves the {what} by {step:.3g}, past the limit of {limit:.3g}"
                    + (", and its privacy noise would drown the others" if drowns else "")
                )
    return reasons


def relative_step(start: State, state: State, buffers: Collection[str]) -> float:
    """The length of an update over that of the model, and at most 1."""
    names = [n for n, tensor in start.items() if tensor.is_floating_point() and n not in buffers]
    step = _distance(state, start, names)
    return step and step / max(_distance(start, None, names), step)


def _distance(state: State, origin: State | None, names: list[str]) -> float:
    """In float64, where no finite update overflows, and in pieces, to keep the copies small."""
    total = 0.0
    for name in names:
        for index, piece in enumerate(state[name].flatten().split(_PIECE)):
            step = piece.double()
            if origin is not None:
                step = step - origin[name].flatten()[index * _PIECE : (index + 1) * _PIECE]
            total += float(torch.nan_to_num(step, nan=0, posinf=0, neginf=0).square().sum())
    return math.sqrt(total)

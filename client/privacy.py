"""Local differential privacy: the update is clipped and noised before it leaves the client."""

import math
import os

import numpy as np
import torch
from torch import Tensor

from ..common import protocol
from ..common.settings import Privacy
from ..tasks.batches import State


def declaration(privacy: Privacy) -> dict[str, float]:
    """What the server needs to account for ε."""
    if privacy.clip is None or privacy.noise_multiplier is None:
        return {}
    return {
        protocol.CLIP: privacy.clip,
        protocol.NOISE_MULTIPLIER: privacy.noise_multiplier,
        protocol.DELTA: privacy.delta,
    }


def privatised(start: State, trained: State, privacy: Privacy) -> State:
    if privacy.clip is None or privacy.noise_multiplier is None:
        return trained
    # Integer buffers cannot be noised, so they go back unchanged. Nor may a NaN tell on the data.
    steps = {
        name: (trained[name].double() - tensor.double()).nan_to_num(nan=0, posinf=0, neginf=0)
        for name, tensor in start.items()
        if tensor.is_floating_point()
    }
    length = math.sqrt(sum(float(step.square().sum()) for step in steps.values()))
    scale = privacy.clip / max(length, privacy.clip)
    state = dict(start)
    for name, step in steps.items():
        noise = privacy.noise_multiplier * privacy.clip * _secret_normal(step.shape)
        value = start[name].double() + scale * step + noise
        state[name] = (value.abs() if name.endswith("running_var") else value).to(start[name].dtype)
    return state


def _secret_normal(shape: torch.Size) -> Tensor:
    """From the operating system's generator: a seeded one could be replayed and subtracted."""
    bits = np.frombuffer(os.urandom(8 * shape.numel()), dtype=np.uint64) >> np.uint64(12)
    return torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52)).reshape(shape)

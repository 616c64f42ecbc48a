"""The library's entry point: one round's scores for all 2^n coalitions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ...tasks.batches import State
from .evaluator import Evaluator
from .metrics import Metric, resolve_metric

MAX_CLIENTS = 20


def evaluate_coalitions(
    model: nn.Module,
    states: Sequence[State | None],
    weights: Sequence[float],
    data: Dataset,
    *,
    metric: str | Callable[[Tensor, Tensor], Any] | Metric = "accuracy",
    mode: str = "exact",
    device: torch.device | str | None = None,
) -> np.ndarray:
    """Score every coalition's weighted mean of `states`, in float64, changing no argument.

    The result is indexed by bit mask: bit i stands for client i, and entry 0 is `model` itself.
    `mode` is "exact", "screened", or "auto", which is exact up to 8 clients. Outputs that are not
    finite are scored as zeros, the answer of a model that knows nothing.
    """
    clients = len(states)
    if clients > MAX_CLIENTS:
        raise ValueError(
            f"{clients} clients are too many to score all 2^{clients} coalitions: the limit is "
            f"{MAX_CLIENTS}; sample them with estimate_interval_shapley"
        )
    if clients == 0:
        raise ValueError("states is empty: give each client's trained state_dict")
    masks = np.arange(2**clients)
    members = np.stack([masks >> client & 1 == 1 for client in range(clients)], axis=1)
    sent = {name for state in states if state is not None for name in state}
    start = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name in sent and isinstance(tensor, Tensor)
    }
    evaluator = Evaluator(model, data, resolve_metric(metric), device)
    return evaluator.evaluate(start, states, weights, members, mode=mode).scores

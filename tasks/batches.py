"""How a data set's examples reach a model, the same way in training and in evaluation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, TensorDataset, default_collate

State = dict[str, Tensor]


def size_of(data: Dataset) -> int:
    return len(data)  # pyright: ignore[reportArgumentType]  # every map-style data set has one


def fetch(data: Dataset, indices: Tensor) -> tuple[Any, Tensor]:
    """The examples at `indices`, as one batch of inputs and one of targets."""
    if type(data) is TensorDataset:  # one gather in place of a Python call an example
        inputs, targets = data[indices]
    else:
        inputs, targets = default_collate([data[index] for index in indices.tolist()])
    return inputs, targets


def map_tensors(function: Callable[[Tensor], Tensor], inputs: Any) -> Any:
    """Apply `function` to each tensor of an input, be it a tensor, a tuple or a dict."""
    if isinstance(inputs, Tensor):
        return function(inputs)
    if isinstance(inputs, Mapping):
        return {key: map_tensors(function, value) for key, value in inputs.items()}
    if isinstance(inputs, Sequence) and not isinstance(inputs, str):
        return tuple(map_tensors(function, value) for value in inputs)
    return inputs


def to_device(inputs: Any, device: torch.device) -> Any:
    return map_tensors(lambda tensor: tensor.to(device), inputs)


def call_arguments(model: nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Spread a dict or a tuple over the parameters of `forward`, unless it takes them whole."""
    if isinstance(inputs, Tensor):
        return (inputs,), {}
    signature = inspect.signature(model.forward)
    spread = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})
    try:
        signature.bind(*spread[0], **spread[1])
    except TypeError:
        return (inputs,), {}
    return spread


def logits_of(output: Any) -> Tensor:
    """A model's predictions: its output, its `logits` entry, or the first of a tuple."""
    if isinstance(output, Tensor):
        return output
    return output["logits"] if isinstance(output, Mapping) else output[0]


def predict(model: nn.Module, inputs: Any) -> Tensor:
    args, kwargs = call_arguments(model, inputs)
    return logits_of(model(*args, **kwargs))


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")

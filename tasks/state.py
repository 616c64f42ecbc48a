"""Which of a model's tensors travel each round, and how they are written down."""

import hashlib
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from .batches import State


def split_state(model: nn.Module) -> tuple[State, State]:
    """The tensors that training changes and the frozen ones, with each tied tensor named once.

    They share the model's memory where they can.
    """
    trained: State = {}
    frozen: State = {}
    seen: set[int] = set()
    for name, tensor in model.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            is_frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
            (frozen if is_frozen else trained)[name] = _portable(tensor)
    return trained, frozen


def _portable(tensor: Tensor) -> Tensor:
    # Flower's arrays are NumPy's, which has no bfloat16.
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.detach().to("cpu", dtype).contiguous()


def load_state(model: nn.Module, state: Mapping[str, Tensor]) -> None:
    """Copy in place, so that tied tensors stay tied and those left out keep their values."""
    model.load_state_dict(state, strict=False)


def encode(state: State) -> bytes:
    return safetensors.torch.save(state)


def decode(data: bytes) -> State:
    return safetensors.torch.load(data)


def digest_of(state: State) -> str:
    """The name under which the ledger stores these tensors."""
    return hashlib.sha256(encode(state)).hexdigest()

"""Which device computes, how a model gets there, and how its results are made repeatable."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_any_only, tree_map_only

from ..common.errors import IntFedSVError

log = logging.getLogger(__name__)


class DeviceError(IntFedSVError, ValueError):
    """The device that was asked for cannot be used."""


def resolve_device(setting: torch.device | str | None = None, turn: int = 0) -> torch.device:
    """The device that `setting` names. "auto" and None take CUDA where it works, or else the CPU.

    Processes that share a machine each give their own `turn`, and so spread over its cards.
    """
    if setting is None or setting == "auto":
        try:
            return resolve_device("cuda" if torch.cuda.is_available() else "cpu", turn)
        except DeviceError as error:
            log.warning("Computing on the CPU, since %s", error)
            return torch.device("cpu")
    try:
        device = torch.device(setting)
    except RuntimeError as error:
        raise DeviceError(f"unknown device {setting!r}: choose auto, cpu or cuda") from error
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise DeviceError('there is no CUDA device: set device = "cpu"')
    if device.index is None:  # the current card is a thread's own, and work runs on other threads
        index = (torch.cuda.current_device() + turn) % max(1, torch.cuda.device_count())
        device = torch.device("cuda", index)
    try:
        torch.ones(1, device=device).add(1).cpu()  # a card too old for the build fails only here
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"this build of PyTorch cannot use {device}: {cause}") from error
    return device


def place[Model: nn.Module](model: Model, device: torch.device) -> Model:
    """Move `model` in place. `Module.to` would leave plain tensors behind, and untie buffers."""
    moved: dict[int, tuple[Tensor, Tensor]] = {}  # the original is kept, so that its id stays its

    def is_elsewhere(tensor: Tensor) -> bool:
        return tensor.device != device and not isinstance(tensor, nn.Parameter)

    def move(tensor: Tensor) -> Tensor:
        if id(tensor) not in moved:
            moved[id(tensor)] = tensor, tensor.to(device) if is_elsewhere(tensor) else tensor
        return moved[id(tensor)][1]

    holders: list[Any] = [one for part in model.modules() for one in (part._buffers, vars(part))]
    for holder in holders:
        for name in list(holder.keys()):
            if tree_any_only(Tensor, is_elsewhere, holder[name]):
                holder[name] = tree_map_only(Tensor, move, holder[name])
    return model.to(device)


class _CudaSwitches:
    """PyTorch's switches are the whole process's, so the last user to leave restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._set()

    def __exit__(self, *_details: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._undo.close()

    def _set(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        cudnn: Any = torch.backends.cudnn
        kernels = (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)
        switches = [(kernel, "fp32_precision", "ieee") for kernel in kernels]
        for owner, name, value in [*switches, (cudnn, "benchmark", False)]:
            self._undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if torch.get_deterministic_debug_mode() == 0:
            self._undo.callback(torch.set_deterministic_debug_mode, 0)
            torch.set_deterministic_debug_mode("warn")  # of an operator with no such kernel


_switches = _CudaSwitches()


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On CUDA: deterministic kernels in full float32, never TF32, on this card by default."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_switches)
            if device.index not in (None, torch.cuda.current_device()):
                stack.enter_context(torch.cuda.device(device))
        yield

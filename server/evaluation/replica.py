"""The model's own forward pass on a coalition's weights: the reference, and the general path."""

import copy
import inspect
from types import CellType, FunctionType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ...tasks.batches import State
from ...tasks.devices import place


def own_tensors(model: nn.Module) -> State:
    """Parameters and buffers by name. A tied tensor appears under each of its names."""
    parameters = model.named_parameters(remove_duplicate=False)
    return dict([*parameters, *model.named_buffers(remove_duplicate=False)])


@torch.no_grad()
def replica(model: nn.Module, state: State, device: torch.device | None = None) -> nn.Module:
    """A copy of the model's structure in evaluation mode, made around the tensors of `state`.

    It shares its other parameters with `model`, so it costs almost no memory, and each thread can
    have its own. It is moved to `device`, if one is given.
    """
    own = own_tensors(model)
    chosen = {id(own[name]): tensor for name, tensor in state.items() if name in own}
    memo: dict[int, Any] = {}
    for tensor in own.values():
        is_parameter = isinstance(tensor, nn.Parameter)
        value = chosen.get(id(tensor))
        if value is None:  # a forward pass may write to a buffer
            value = tensor.detach() if is_parameter else tensor.detach().clone()
        memo[id(tensor)] = nn.Parameter(value, requires_grad=False) if is_parameter else value
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, Tensor) and not value.is_leaf:  # deepcopy refuses these
                memo[id(value)] = value.detach()
    twin = copy.deepcopy(model, memo)
    _rebind_closures(twin, memo)
    if not state.keys() <= own.keys():
        twin = copy.deepcopy(twin)  # loading writes, so nothing may be shared
        twin.load_state_dict(state, strict=False)
    return (twin if device is None else place(twin, device)).eval()


def _rebind_closures(twin: nn.Module, memo: dict[int, Any]) -> None:
    """deepcopy keeps functions, so `self.f = lambda x: self.fc(x)` would run the original."""
    for module in twin.modules():
        for holder in (vars(module), module._forward_hooks, module._forward_pre_hooks):
            for key, old in list(holder.items()):
                if inspect.isfunction(old) and old.__closure__:
                    contents = [cell.cell_contents for cell in old.__closure__]
                    cells = tuple(CellType(memo.get(id(value), value)) for value in contents)
                    new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, cells)
                    new.__kwdefaults__ = old.__kwdefaults__
                    holder[key] = new  # pyright: ignore[reportArgumentType]


class LightDispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports the compiler, which takes seconds

    def __enter__(self) -> Self:
        """For this thread alone: the base class also saves and restores process-wide markers."""
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_details: object) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        torch._C._pop_torch_dispatch_stack(None)

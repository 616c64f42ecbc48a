"""Records a forward pass as a graph of ATen operators, without side effects.

Modules, functions and methods all arrive here as the same few operators. `torch.fx` tracing would
patch `nn.Module` for every thread, and `torch.export` takes seconds to import.
"""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from ....tasks.batches import predict
from ..replica import LightDispatchMode, own_tensors
from ..validation_set import tensors_of

aten = torch.ops.aten

BLOCK = "(block)"  # a `get_attr` of this name stands for the block that is run

# Once nothing is written in place, a copy or an alias is the value itself.
_SAME_VALUE = (aten.alias, aten.clone, aten.contiguous, aten.detach, aten.detach_, aten.lift_fresh)
_ESCAPES = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)


class UntraceableError(Exception):
    """The forward pass does something that a graph would not repeat."""


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def constant(tensor: Tensor) -> Tensor:
    return tensor[None]


def trace(model: nn.Module, inputs: Any) -> Graph:
    """The graph of `model` on inputs of this shape. `node.meta["example"]` describes each value.

    Placeholders are the input's tensors, and `get_attr` nodes name parameters and buffers.
    """
    return Tracer(model, inputs).run()


class _NoEscape(TorchFunctionMode):
    """Refuses values that leave PyTorch. Its presence also unfuses the transformer layers."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ESCAPES:
            raise UntraceableError(f"it calls Tensor.{func.__name__}")
        return func(*args, **(kwargs or {}))


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


class Tracer(LightDispatchMode):
    def __init__(self, model: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.graph, self._model, self._inputs = Graph(), model, inputs
        # Each tensor is kept, so that no other can take its id.
        self._seen: dict[int, tuple[Tensor, Node, int]] = {}
        self._writes: dict[int, int] = {}
        self._read_only: set[int] = set()
        for index, tensor in enumerate(tensors_of(inputs)):
            self._note(tensor, self.graph.placeholder(f"input_{index}"))
        for name, tensor in own_tensors(model).items():
            if id(tensor) not in self._seen:
                self._note(tensor, self.graph.create_node("get_attr", name))
                self._read_only.add(_memory(tensor))

    def run(self) -> Graph:
        with torch.inference_mode(), _NoEscape(), self:
            output = predict(self._model, self._inputs)
        self.graph.output(self.node_of(output))
        return self.graph

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        arguments, options = map_aggregate(_with_defaults(func, args, kwargs), self._argument)  # pyright: ignore
        same_value = func.overloadpacket in _SAME_VALUE or _is_idle_dropout(func, args)
        writes = func._schema.is_mutable and not same_value
        target = self._out_of_place(func, args) if writes else func
        result = func(*args, **kwargs)
        if writes:
            self._writes[_memory(result)] += 1
        if same_value or (args and result is args[0] and not writes):
            self._note(result, arguments[0])
        else:
            self._note(result, self.graph.call_function(target, arguments, dict(options)))
        return result

    def node_of(self, tensor: Tensor) -> Node:
        if id(tensor) not in self._seen:
            if _memory(tensor) in self._writes:
                raise UntraceableError("it reaches a tensor's memory by a hidden route")
            self._note(tensor, self.graph.call_function(constant, (tensor,)))
            self._read_only.add(_memory(tensor))
        _, node, writes = self._seen[id(tensor)]
        if writes != self._writes[_memory(tensor)]:
            raise UntraceableError("it changes a tensor through a view")
        return node

    def _argument(self, value: Any) -> Any:
        return self.node_of(value) if isinstance(value, Tensor) else value

    def _note(self, value: Any, node: Node) -> None:
        if isinstance(value, Tensor):
            self._seen[id(value)] = (value, node, self._writes.setdefault(_memory(value), 0))
            node.meta["example"] = TensorSpec(tuple(value.shape), value.dtype, value.device)
        elif isinstance(value, tuple | list):
            for index, item in enumerate(value):
                self._note(item, self.graph.call_function(operator.getitem, (node, index)))
        else:
            node.meta["seen"] = value  # Python may branch on it, so a replay must see it again

    def _out_of_place(self, func: Any, args: Any) -> Any:
        name = func.overloadpacket.__name__
        packet = getattr(aten, name[:-1], None) if name.endswith("_") else None
        if packet is None or func._overloadname not in packet.overloads():
            raise UntraceableError(f"it writes in place with {func}")
        if _memory(args[0]) in self._read_only:
            raise UntraceableError("it changes its own parameters or buffers")
        return getattr(packet, func._overloadname)


def _is_idle_dropout(func: Any, args: Any) -> bool:
    return "dropout" in func.__name__ and "native" not in func.__name__ and args[2] is False


def _with_defaults(func: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    positional = [argument for argument in func._schema.arguments if not argument.kwarg_only]
    return (*args, *(argument.default_value for argument in positional[len(args) :])), kwargs

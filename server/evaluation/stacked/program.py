"""A rewritten graph, ready to run on any block of coalitions."""

import hashlib
import math
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from ..validation_set import tensors_of
from .batching_rules import add_stack_axis, is_row_wise
from .fusion import CONVOLUTIONS, fuse
from .graphs import shape_of, varies
from .layers import first_linear
from .tracing import BLOCK, trace

Step = tuple[Node, list[Node]]  # and the values that it is the last to need


@dataclass(frozen=True)
class Footprint:
    """What the sizing rules know of a model. Sizes are of activations, for one example."""

    largest_bytes: int
    total_bytes: int
    first_channels: int | None  # that the first convolution gives
    starts_linear: bool

    def scaled(self, factor: float) -> Footprint:
        largest, total = (math.ceil(factor * n) for n in (self.largest_bytes, self.total_bytes))
        return replace(self, largest_bytes=largest, total_bytes=total)


class PreparedWeights:
    """What a block's programs compute from its weights alone. Programs share equal parts.

    What comes of frozen weights alone is kept in `shared`, for all the blocks of this width.
    """

    def __init__(self, shared: dict[tuple[int, str], Any], width: int) -> None:
        self._shared, self._width = shared, width
        self._own: dict[tuple[int, str], Any] = {}
        self._by_program: dict[Program, dict[Node, Any]] = {}
        self._lock = threading.Lock()

    def for_program(self, program: Program, block: Any) -> dict[Node, Any]:
        with self._lock:
            if program not in self._by_program:
                values: dict[Node, Any] = {}
                trained: set[Node] = set()
                for node, key in program.weight_keys.items():
                    is_trained = node.op == "get_attr" and not block.is_frozen(node.target)
                    if is_trained or not trained.isdisjoint(node.all_input_nodes):
                        trained.add(node)
                    store = self._own if node in trained else self._shared
                    if (self._width, key) not in store:
                        store[self._width, key] = _call(node, values, block)
                    values[node] = store[self._width, key]
                self._by_program[program] = values
            return self._by_program[program]


class Program:
    """Maps batches of the traced shape to each coalition's outputs.

    Convolutions want small batches, which stay in cache, and linear layers want large ones. So the
    body runs batch by batch, and the head, the last steps that treat each row alone, on them all.
    """

    def __init__(self, model: nn.Module, inputs: Any, batch: int) -> None:
        graph = trace(model, inputs)
        channels = [shape_of(node)[1] for node in graph.nodes if node.target in CONVOLUTIONS]
        fuse(graph)
        add_stack_axis(graph)
        *nodes, output = graph.nodes
        self.weight_keys = _weight_keys(graph)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._result = output.args[0]
        calls = [node for node in nodes if node.op == "call_function" and varies(node)]
        last_use = {source: node for node in [*calls, output] for source in node.all_input_nodes}
        steps = [(n, [s for s in n.all_input_nodes if last_use[s] is n]) for n in calls]
        split, self._head_input = len(calls), self._result
        while (
            channels
            and split > 1
            and calls[split - 1] is self._head_input
            and is_row_wise(self._head_input)
        ):
            split, self._head_input = (
                split - 1,
                next(filter(varies, self._head_input.all_input_nodes)),
            )
        self._body, self._head = steps[:split], steps[split:]

        values = [node.meta["example"] for node in calls if "example" in node.meta]
        sizes = [math.prod(value.shape) * value.dtype.itemsize for value in values] or [1]
        starts_linear = any(node.target is first_linear for node in nodes)
        whole = Footprint(max(sizes), sum(sizes), channels[0] if channels else None, starts_linear)
        self.footprint = whole.scaled(1 / batch)

    def __call__(self, weights: dict[Node, Any], batches: Sequence[Any]) -> Tensor:
        features = []
        for inputs in batches:
            given = zip(self._inputs, tensors_of(inputs), strict=True)
            values = weights | {node: tensor[None] for node, tensor in given}
            features.append(_run(self._body, values)[self._head_input])
        joined = features[0] if len(features) == 1 else torch.cat(features, dim=1)
        return _run(self._head, weights | {self._head_input: joined})[self._result]


def _run(steps: list[Step], values: dict[Any, Any]) -> dict[Any, Any]:
    for node, finished in steps:
        values[node] = _call(node, values)
        for source in finished:  # freed at once, so that the next result finds warm memory
            del values[source]
    return values


def _call(node: Any, values: dict[Node, Any], block: Any = None) -> Any:
    if node.op == "get_attr":
        # A proxy, since the block holds these values and should be freed as soon as it is done.
        return weakref.proxy(block) if node.target == BLOCK else block.stack(node.target)
    kwargs = map_arg(node.kwargs, values.__getitem__) if node.kwargs else {}
    return node.target(*map_arg(node.args, values.__getitem__), **kwargs)


def _weight_keys(graph: Graph) -> dict[Node, str]:
    """For each value that depends on weights alone, a name that says how it is made."""
    weight_keys: dict[Node, str] = {}

    def name(argument: Any) -> Any:
        if isinstance(argument, Node):
            return weight_keys[argument]
        return id(argument) if isinstance(argument, Tensor) else argument

    for node in graph.nodes:
        if node.op != "output" and not varies(node):
            key = repr((node.target, map_aggregate((node.args, node.kwargs), name)))
            weight_keys[node] = hashlib.sha256(key.encode()).hexdigest()
    return weight_keys

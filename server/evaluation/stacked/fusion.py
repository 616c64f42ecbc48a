"""Joins each convolution or linear layer with the normalisation and activation after it."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from . import layers, operators
from .convolutions import Convolution, DenseConvolution, Geometry
from .graphs import RESHAPES, apply, insert, mark, pair, retarget, shape_of, varies
from .layers import FUSED_ACTIVATIONS, Activation
from .tracing import BLOCK, UntraceableError

aten = torch.ops.aten

CONVOLUTIONS = {aten.conv2d.default, aten.conv2d.padding}


def fuse(graph: Graph) -> None:
    for node in graph.nodes:
        mark(node)
    apply(_fuse_layer, graph)
    apply(_fuse_normalisation, graph)


def _only_user(node: Node) -> Any:
    return next(iter(node.users)) if len(node.users) == 1 else None


class _Chain:
    """Operators that each feed only the next, and so can retarget one step."""

    def __init__(self, first: Node) -> None:
        self.nodes = [first]

    def take_norm(self) -> Node | None:
        user = _only_user(self.nodes[-1])
        if user is None or not _is_fixed_norm(user):
            return None
        self.nodes.append(user)
        return _affine(user)

    def take_activation(self) -> Activation:
        user = _only_user(self.nodes[-1])
        if user is None or user.target not in FUSED_ACTIVATIONS:
            return Activation()
        self.nodes.append(user)
        return Activation(user.target, tuple(user.args[1:]), user.kwargs.get("approximate"))

    def insert(self, function: Callable, *args: Any) -> Node:
        return insert(self.nodes[-1], function, *args)

    def retarget(self, function: Callable, *args: Any) -> None:
        retarget(self.nodes[-1], function, *args)
        for node in reversed(self.nodes[:-1]):
            node.graph.erase_node(node)


def _is_fixed_norm(node: Node) -> bool:
    if node.target is not aten.batch_norm.default:
        return False
    if node.args[5]:
        raise UntraceableError("it normalises by each batch's own statistics")
    return not any(map(varies, node.args[1:5]))


def _affine(norm: Node) -> Node:
    return insert(norm, layers.batch_norm_affine, *norm.args[1:5], norm.args[7])


def _fuse_layer(node: Node) -> None:
    if not varies(node) or any(map(varies, node.args[1:])):
        return
    if node.target in CONVOLUTIONS and len(shape_of(node)) == 4:
        _fuse_convolution(node)
    elif node.target is aten.linear.default and len(shape_of(node.args[1])) == 2:
        _fuse_linear(node)


def _fuse_convolution(node: Any) -> None:
    images, weight, bias, stride, padding, dilation, groups = node.args
    kernel = shape_of(weight)[2:]
    if padding == "same" and any(size % 2 == 0 for size in kernel):
        return  # padded more on one side than on the other
    if isinstance(padding, str):
        spans = zip(kernel, pair(dilation), strict=False)
        padding = [size // 2 * step * (padding == "same") for size, step in spans]
    chain = _Chain(node)
    norm, activation = chain.take_norm(), chain.take_activation()
    geometry = Geometry(pair(padding), pair(stride), pair(dilation), groups)
    size = shape_of(images)[2:]
    if groups == 1 and math.prod(size) < math.prod(kernel):
        layer = chain.insert(DenseConvolution, weight, bias, norm, activation, geometry, size)
    else:
        layer = chain.insert(Convolution, weight, bias, norm, activation, geometry)
    chain.retarget(operator.call, layer, images)


def _fuse_linear(node: Any) -> None:
    inputs, weight, bias = node.args
    chain = _Chain(node)
    is_matrix = len(shape_of(inputs)) == 2
    norm = chain.take_norm() if is_matrix else None
    activation = chain.take_activation()
    source, image = inputs, None
    while source.target in RESHAPES and (source is inputs or len(shape_of(source)) != 4):
        source = source.args[0]
    if is_matrix and len(shape_of(source)) == 4 and shape_of(source)[0] == shape_of(inputs)[0]:
        # Reorder the weights once, in place of every batch's pixels.
        inputs, image = chain.insert(operators.flatten_channels_last, source), shape_of(source)[1:]
    if is_matrix and weight.op == "get_attr" and not node.args[0].meta["uses_weights"]:
        with node.graph.inserting_before(node):
            block = mark(node.graph.create_node("get_attr", BLOCK))
        layer = chain.insert(layers.first_linear, block, weight.target, bias, norm, activation)
        chain.retarget(operator.call, layer, node.args[0])
        return
    layer = chain.insert(layers.Linear, weight, bias, norm, activation, image)
    chain.retarget(operator.call, layer, inputs)


def _fuse_normalisation(node: Node) -> None:
    if varies(node) and _is_fixed_norm(node):
        chain = _Chain(node)
        norm, activation = _affine(node), chain.take_activation()
        layer = chain.insert(layers.Normalisation, norm, activation, len(shape_of(node)))
        chain.retarget(operator.call, layer, node.args[0])

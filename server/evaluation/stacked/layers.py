"""Layers that hold a block's weights, prepared once and used for every batch."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .operators import DivergedError, widen

aten = torch.ops.aten
onednn = torch.ops.mkldnn

Affine = tuple[Tensor, Tensor]  # a scale and a shift, each (coalition, channel)

# What oneDNN can apply while a layer's result is still in registers.
FUSED_ACTIVATIONS = {
    aten.relu.default: "relu",
    aten.leaky_relu.default: "leaky_relu",
    aten.hardtanh.default: "hardtanh",
    aten.hardswish.default: "hardswish",
    aten.gelu.default: "gelu",
    aten.silu.default: "swish",
    aten.sigmoid.default: "sigmoid",
    aten.tanh.default: "tanh",
}
# The floats in a vector: 16 with AVX-512, 8 with AVX2, and 4 elsewhere.
LANES = {"AVX512": 16, "AVX2": 8}.get(torch.backends.cpu.get_cpu_capability(), 4)
# The multiplications from which oneDNN beats the stock product. With AVX2 it never does.
LARGE_PRODUCT = math.inf if LANES == 8 else 2**21


@dataclass(frozen=True)
class Activation:
    op: Any = None
    scalars: tuple[float, ...] = ()
    approximate: str | None = None

    def __call__(self, values: Tensor) -> Tensor:
        """`values` must be the caller's own, since it may be overwritten."""
        if self.op is None:
            return values
        if self.op is aten.relu.default:
            return values.relu_()
        options = {"approximate": self.approximate} if self.approximate else {}
        return self.op(values, *self.scalars, **options)

    @property
    def fused(self) -> tuple[str, list[float], str]:
        algorithm = self.approximate or ("none" if self.op is aten.gelu.default else "")
        return FUSED_ACTIVATIONS.get(self.op, "none"), list(self.scalars), algorithm


def has_onednn(weight: Tensor) -> bool:
    usable = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(usable) and weight.is_cpu and weight.dtype == torch.float32


def batch_norm_affine(
    weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, epsilon: float
) -> Affine:
    scale = (variance + epsilon).rsqrt()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    if shift.is_cpu and not shift.sum().isfinite():  # a fused ReLU would turn NaN into zero
        raise DivergedError("a normalisation's statistics are broken")
    return widen(scale, len(shift)), shift


def fold(weight: Tensor, bias: Tensor | None, norm: Affine | None) -> tuple[Tensor, Tensor]:
    """A layer's weight and bias, with the normalisation that follows it multiplied in."""
    bias = weight.new_zeros(weight.shape[:2]) if bias is None else bias
    if norm is not None:
        scale, shift = norm
        weight = weight * scale.view(*scale.shape, *[1] * (weight.ndim - 2))
        bias = bias * scale + shift
    members = max(len(weight), len(bias))
    return widen(weight, members), widen(bias, members)


class Normalisation:
    """BatchNorm that no convolution or linear layer could absorb."""

    def __init__(self, norm: Affine, activation: Activation, rank: int) -> None:
        self._activation = activation
        self._scale, self._shift = (one.view(len(one), 1, -1, *[1] * (rank - 2)) for one in norm)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._activation(torch.addcmul(self._shift, inputs, self._scale))


class Linear:
    """`image` is the (channel, height, width) of an input that was flattened channels-last."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: Affine | None,
        activation: Activation,
        image: tuple[int, ...] | None,
    ) -> None:
        if image:
            weight = weight.unflatten(2, image).permute(0, 1, 3, 4, 2).flatten(2)
        self._weight, self._bias = fold(weight, bias, norm)
        self._activation = activation
        self._fuses = has_onednn(weight)
        self._packed: list[tuple[Tensor, Tensor]] | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        members = max(len(inputs), len(self._weight))
        outputs, features = self._weight.shape[1:]
        rows = widen(inputs.reshape(len(inputs), -1, features), members)
        if self._fuses and rows.shape[1] * features * outputs >= LARGE_PRODUCT:
            result = self._by_onednn(rows)
        else:
            result = self._by_batched_product(rows)
        return result.view(members, *inputs.shape[1:-1], outputs)

    def _by_batched_product(self, rows: Tensor) -> Tensor:
        weight = widen(self._weight.mT, len(rows))
        return self._activation(torch.baddbmm(self._bias[:, None], rows, weight))

    def _by_onednn(self, rows: Tensor) -> Tensor:
        if self._packed is None:
            self._packed = [
                (onednn._reorder_linear_weight(weight.contiguous(), rows.shape[1]), bias)
                for weight, bias in zip(self._weight, self._bias.contiguous(), strict=True)
            ]
        fused, packed = self._activation.fused, self._packed
        results = [
            onednn._linear_pointwise.default(own, *packed[member % len(packed)], *fused)
            for member, own in enumerate(rows.unbind())
        ]
        return results[0] if len(results) == 1 else torch.stack(results)


class MixedLinear:
    """A layer on the data itself is linear in its weights: n + 1 products give all coalitions'."""

    def __init__(
        self, factors: tuple[Tensor, Tensor], affine: Affine, activation: Activation
    ) -> None:
        self._coefficients, basis = factors
        self._basis = Linear(basis, None, None, Activation(), None)
        self._scale, self._shift = (values[:, None] for values in affine)
        self._activation = activation

    def __call__(self, rows: Tensor) -> Tensor:
        products = self._basis(rows)
        mixed = (self._coefficients @ products.flatten(1)).view(-1, *products.shape[1:])
        return self._activation(torch.addcmul(self._shift, mixed, self._scale, out=mixed))


def first_linear(
    block: Any, name: str, bias: Tensor | None, norm: Affine | None, activation: Activation
) -> Linear | MixedLinear:
    factors = block.factors(name)
    if factors is None:
        return Linear(block.stack(name), bias, norm, activation, None)
    ones = factors[1].new_ones(1, factors[1].shape[1])
    return MixedLinear(factors, fold(ones, bias, norm), activation)

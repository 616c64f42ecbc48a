"""Convolutions that hold a block's weights, in the form that keeps the vector lanes full."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .layers import LANES, Activation, Affine, Linear, fold, has_onednn
from .operators import flatten_channels_last, merge_channels, split_channels, widen

aten = torch.ops.aten
onednn = torch.ops.mkldnn


class Geometry(NamedTuple):
    padding: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    groups: int


class Convolution:
    """One wide convolution if the coalitions share the input, else one with a group for each."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: Affine | None,
        activation: Activation,
        geometry: Geometry,
    ) -> None:
        self._weight, self._bias = fold(weight, bias, norm)
        self._activation, self._geometry = activation, geometry
        self._fuses = has_onednn(weight)
        # With AVX2, tanh takes far longer than the layer, and 2 sigmoid(2x) − 1 does not.
        self._by_sigmoid = self._fuses and LANES == 8 and activation.op is aten.tanh.default
        if self._by_sigmoid:
            self._weight, self._bias = 2 * self._weight, 2 * self._bias
            self._activation = Activation(aten.sigmoid.default)
        self._packed: tuple[Tensor, Tensor] | None = None

    def __call__(self, images: Tensor) -> Tensor:
        members, outputs = max(self._weight.shape[0], images.shape[0]), self._weight.shape[1]
        ungrouped = self._geometry.groups == 1
        images = images if ungrouped else widen(images, members)
        geometry = self._geometry._replace(groups=self._geometry.groups * len(images))
        # oneDNN has only a slow kernel for groups narrower than a vector, so they are filled up.
        filler = max(0, LANES - outputs) if self._fuses and ungrouped and len(images) > 1 else 0
        merged = merge_channels(images)
        weight, bias = self._packed or self._pack(merged.shape, geometry, members, filler)
        if self._fuses:
            fused = self._activation.fused
            result = onednn._convolution_pointwise.default(merged, weight, bias, *geometry, *fused)
        else:
            result = self._activation(F.conv2d(merged, weight, bias, **geometry._asdict()))
        if self._by_sigmoid:
            result.mul_(2).sub_(1)
        return split_channels(result, members)[:, :, :outputs]

    def _pack(
        self, shape: torch.Size, geometry: Geometry, members: int, filler: int
    ) -> tuple[Tensor, Tensor]:
        weight, bias = widen(self._weight, members), widen(self._bias, members)
        if filler:
            weight, bias = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, filler)), F.pad(bias, (0, filler))
        weight = weight.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        if self._fuses:
            weight = onednn._reorder_convolution_weight(weight, *geometry, shape)
        self._packed = weight, bias.flatten()
        return self._packed


class DenseConvolution:
    """On an image with fewer pixels than its kernel has taps, a convolution mostly reads padding.

    One matrix from all input pixels to all output pixels then takes less arithmetic.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: Affine | None,
        activation: Activation,
        geometry: Geometry,
        size: tuple[int, int],
    ) -> None:
        links, self._size = _links(tuple(weight.shape[3:]), geometry, size)
        members, outputs, inputs = weight.shape[:3]
        places = self._size[0] * self._size[1]
        matrix = weight.new_zeros(members, places, outputs, size[0] * size[1], inputs)
        for place, pixel, tap in links:
            matrix[:, place, :, pixel] = weight.flatten(3)[..., tap]
        bias = None if bias is None else bias.repeat(1, places)
        norm = norm and (norm[0].repeat(1, places), norm[1].repeat(1, places))
        self._layer = Linear(matrix.flatten(3).flatten(1, 2), bias, norm, activation, None)

    def __call__(self, images: Tensor) -> Tensor:
        result = self._layer(flatten_channels_last(images))
        return result.unflatten(2, (*self._size, -1)).permute(0, 1, 4, 2, 3)


@cache
def _links(
    kernel: tuple[int, ...], geometry: Geometry, size: tuple[int, int]
) -> tuple[list[list[int]], tuple[int, ...]]:
    """Each output pixel, input pixel and the tap that joins them; and the output's size."""
    pixels = torch.eye(size[0] * size[1]).view(-1, 1, *size)
    taps = torch.eye(kernel[0] * kernel[1]).view(-1, 1, *kernel)
    joined = F.conv2d(pixels, taps, **geometry._asdict())
    return joined.flatten(2).permute(2, 0, 1).round().nonzero().tolist(), tuple(joined.shape[2:])

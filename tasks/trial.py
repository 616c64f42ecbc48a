"""Runs a few examples through a task: to show a mistake early, and to see how its parts behave."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from .batches import (
    call,
    fetch,
    logits_of,
    loss_of,
    map_tensors,
    read_batch,
    size_of,
    split_batch,
    tensors_of,
    to_device,
    with_labels,
)
from .losses import Loss
from .meaning import IGNORED
from .mistakes import TaskError, blaming

EXAMPLES = 3


class Trial:
    """`model` is on `device`, in evaluation mode. `loss` is the task's own."""

    def __init__(
        self, model: nn.Module, data: Dataset, device: torch.device, loss: Loss | None
    ) -> None:
        self.model, self.loss, self._data, self._device = model, loss, data, device
        batch = read_batch(data, torch.linspace(0, size_of(data) - 1, EXAMPLES).long())
        self.inputs, self.targets = to_device(split_batch(batch), device)
        inner = getattr(model, "get_base_model", lambda: model)()  # peft passes everything on
        parameters = inspect.signature(inner.forward).parameters
        takes_labels = "labels" in parameters
        given = isinstance(self.inputs, Mapping) and "labels" in self.inputs
        config = getattr(model, "config", None)
        self.needs_labels = (takes_labels and not given) and (
            getattr(config, "is_encoder_decoder", False)
            or getattr(parameters.get("labels"), "default", None) is inspect.Parameter.empty
        )
        self.outputs = self._outputs(self.inputs, self.targets)
        # Pairs are for the default loss, unless the targets are the tokens, for the model to shift.
        meant = isinstance(batch, Mapping) or self.needs_labels or self._targets_are_inputs()
        zeros = map_tensors(torch.zeros_like, self.targets)  # the real labels are not checked yet
        self.own_loss = (
            loss is None and takes_labels and meant and self._own_loss(zeros) is not None
        )

    def objective(self, targets: Any, outputs: Tensor | None = None) -> float:
        """The task's loss of these outputs, or else the model's own loss. NaN if it has none."""
        if self.loss is None:
            loss = self._own_loss(targets) if self.own_loss else None
            return math.nan if loss is None else float(loss.mean())
        with blaming("loss", "the loss failed on a batch"):
            return float(self.loss(self.outputs if outputs is None else outputs, targets).mean())

    def copes_with_inputs(self, rows: list[int]) -> bool:
        """Whether the model gives numbers for these examples, as one that fills gaps does."""
        return all(outputs.amax().isfinite() for outputs, _ in self._run(rows))

    def copes_with_targets(self, rows: list[int]) -> bool:
        if self.loss is None:
            return False
        losses = (self.objective(targets, outputs) for outputs, targets in self._run(rows))
        return all(map(math.isfinite, losses))

    def output_ranges(self) -> Iterator[tuple[float, float]]:
        """The least and greatest output: as the model is, and then under far other weights.

        A fresh model's logits may all lie between 0 and 1, but only a squashed output stays there.
        """
        yield from _range(self.outputs)
        weights = [each for each in self.model.parameters() if each.is_floating_point()]
        biases = [each for each in weights if each.ndim == 1]
        for chosen, step in ((weights[-2:], 100), (biases, 10), (weights, 1)):
            for sign in (1, -1):
                with _displaced(self.model, chosen, sign * step):
                    outputs = self._predicted(self.inputs, self.targets)
                yield from _range(outputs)

    def noise(self) -> Tensor:
        """Outputs that any loss takes, since they lie between 0 and 1."""
        generator = torch.Generator().manual_seed(0)
        return (0.1 + 0.8 * torch.rand(self.outputs.shape, generator=generator)).to(self.outputs)

    def _own_loss(self, targets: Any) -> Tensor | None:
        with blaming("model", "the model failed on a batch with its labels"):
            return loss_of(call(self.model, with_labels(self.inputs, targets)))

    def _run(self, rows: list[int]) -> Iterator[tuple[Tensor, Any]]:
        for row in rows:  # each beside two others, so that a masked mean has something to average
            indices = torch.tensor([row, 0, size_of(self._data) - 1])
            inputs, targets = to_device(fetch(self._data, indices), self._device)
            yield self._predicted(inputs, targets), targets

    def _predicted(self, inputs: Any, targets: Any) -> Tensor:
        return _logits(self._called(inputs, targets))

    def _called(self, inputs: Any, targets: Any) -> Any:
        kinds = ", ".join(f"{_type_name(each)} {tuple(each.shape)}" for each in tensors_of(inputs))
        inputs = map_tensors(Tensor.clone, inputs)  # a model may write to them
        with blaming("model", f"the model failed on a batch of {kinds or 'no tensors'}"):
            return call(self.model, with_labels(inputs, targets) if self.needs_labels else inputs)

    def _outputs(self, inputs: Any, targets: Any) -> Tensor:
        outputs = self._predicted(inputs, targets)
        if outputs.shape[:1] != (EXAMPLES,):
            raise TaskError(
                f"the model gave outputs of shape {tuple(outputs.shape)} for {EXAMPLES} examples: "
                "their first axis must be the examples",
                "model",
            )
        return outputs

    def _targets_are_inputs(self) -> bool:
        targets = self.targets
        if not isinstance(targets, Tensor) or targets.ndim != 2 or targets.is_floating_point():
            return False
        alike = (each for each in tensors_of(self.inputs) if each.shape == targets.shape)
        return any(((each == targets) | (targets == IGNORED)).all() for each in alike)


def _logits(output: Any) -> Tensor:
    try:
        if isinstance(logits := logits_of(output), Tensor):
            return logits
    except LookupError, TypeError:
        pass
    raise TaskError(
        f"the model gave a {type(output).__name__} without predictions: it must give a tensor, a "
        'tuple that starts with one, or a dict with "logits"',
        "model",
    )


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _range(outputs: Tensor) -> Iterator[tuple[float, float]]:
    if not outputs.isnan().all():
        values = outputs.nan_to_num(float(outputs.nanmean())) if outputs.isnan().any() else outputs
        yield float(values.min()), float(values.max())


@contextmanager
def _displaced(model: nn.Module, weights: list[nn.Parameter], step: float) -> Iterator[None]:
    """They are exchanged and not written to, since other models may share their memory."""
    generator, moved = torch.Generator().manual_seed(0), {}
    for weight in weights:
        signs = torch.randn(weight.shape, generator=generator).sign().to(weight)
        moved[id(weight)] = nn.Parameter(weight + step * signs, requires_grad=False)
    with ExitStack() as undo:
        for module in model.modules():
            for name, weight in list(module._parameters.items()):
                if id(weight) in moved:
                    undo.callback(setattr, module, name, weight)
                    setattr(module, name, moved[id(weight)])
        yield

"""The losses used where a task brings none. Each gives one value an example."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

Loss = Callable[[Tensor, Tensor], Tensor]


def _per_example(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).mean(dim=1)


def has_one_logit(outputs: Tensor) -> bool:
    """Whether the model answers a yes-or-no question with a single number."""
    return outputs.ndim == 1 or outputs.shape[1] == 1


def cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    if has_one_logit(outputs):
        labels = targets.reshape(outputs.shape).to(outputs.dtype)
        return _per_example(F.binary_cross_entropy_with_logits(outputs, labels, reduction="none"))
    if targets.shape != outputs.shape:  # class numbers, not probabilities
        targets = targets.reshape(len(outputs), *outputs.shape[2:]).long()
    return _per_example(F.cross_entropy(outputs, targets, reduction="none"))


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    # Reshaped, because (N, 1) against (N,) would broadcast to a wrong answer.
    return _per_example((outputs - targets.reshape(outputs.shape)).square())


def loss_by_target_type(outputs: Tensor, targets: Tensor) -> Tensor:
    """Squared error for real targets, cross-entropy for class numbers."""
    loss = squared_error if targets.is_floating_point() else cross_entropy
    return loss(outputs, targets)


def default_loss(metric: str) -> Loss:
    """The metric tells what the targets' type cannot: 0.0 and 1.0 may be classes, 3 a quantity."""
    if metric in ("accuracy", "f1", "auroc"):
        return cross_entropy
    return squared_error if metric == "mse" else loss_by_target_type

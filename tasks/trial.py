"""Runs two examples through a task, so that a mistake shows before training starts."""

import inspect

import torch
from torch import nn
from torch.utils.data import Dataset

from ..common.errors import IntFedSVError
from .batches import fetch, predict, size_of
from .losses import Loss
from .task import Task
from .task_file import describe, place_of, place_of_definition


def try_batch(task: Task, model: nn.Module, data: Dataset, loss: Loss | None) -> None:
    if task.file is None or size_of(data) == 0:
        return
    try:
        with torch.no_grad():
            inputs, targets = fetch(data, torch.arange(min(2, size_of(data))))
            outputs = predict(model.eval(), inputs)
            if loss:
                loss(outputs, targets)
    except Exception as error:
        model_line = place_of_definition(task.file, inspect.unwrap(task.model))
        place = place_of(error, task.file) or model_line
        raise IntFedSVError(f"{place}: the model failed on a batch: {describe(error)}") from error

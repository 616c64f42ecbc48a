"""Finds the task that a config names."""

from pathlib import Path

from ..common.settings import Config
from .mnist import mnist, mnist_5k
from .task import Task
from .task_file import load_task_file

BUILDERS = {"mnist-5k": mnist_5k, "mnist": mnist}


def load_task(config: Config) -> Task:
    if config.task in BUILDERS:
        return BUILDERS[config.task](config)
    return load_task_file(Path(config.task))

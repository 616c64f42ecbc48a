"""A task's mistakes, each as one line."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch

from ..common.errors import IntFedSVError

Part = Literal["model", "data", "loss", "metric"]
LISTED = 5


class TaskError(IntFedSVError, ValueError):
    """`part` says which of a task file's functions the line is to point at."""

    def __init__(self, message: str, part: Part = "data", place: str | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)
        self.place = place
        self.part: Part = part


@contextmanager
def blaming(part: Part, what: str) -> Iterator[None]:
    try:
        yield
    except IntFedSVError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise TaskError(f"{what}: {describe(error)}", part) from error


def describe(error: BaseException) -> str:
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return " ".join(f"{type(error).__name__}: {detail}".split())


def listed(numbers: Sequence[float]) -> str:
    words = [f"{number:.10g}" for number in numbers[:LISTED]]
    if len(numbers) > LISTED:
        words.append(f"{len(numbers) - LISTED:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def rows(indices: Sequence[int]) -> str:
    return f"{'row' if len(indices) == 1 else 'rows'} {listed(indices)}, counted from 0"

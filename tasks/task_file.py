"""Loads a user's task file, and points at the line when their code fails."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ..common.errors import IntFedSVError
from ..common.settings import BUILT_IN_TASKS
from .task import Task

PARAMETERS = {
    "model": (),
    "train_data": ("client",),
    "validation_data": (),
    "train": ("model", "data", "context"),
    "loss": ("outputs", "targets"),
}
REQUIRED = ("model", "train_data", "validation_data")


def load_task_file(path: Path) -> Task:
    if not path.is_file() or path.suffix != ".py":
        raise IntFedSVError(
            f"no task {path}: give a .py file, or one of {', '.join(BUILT_IN_TASKS)}"
        )
    with located_errors(path):
        module = _import(path)
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    for name, parameters in PARAMETERS.items():
        if name in functions:
            _check_parameters(path, name, functions[name])
        elif name in REQUIRED:
            raise IntFedSVError(f"{path} has no function {name}({', '.join(parameters)})")
    return Task(
        model=_returning(path, functions["model"], _model_problem),
        train_data=_returning(path, functions["train_data"], _data_problem),
        validation_data=_returning(path, functions["validation_data"], _data_problem),
        train=functions.get("train"),  # pyright: ignore[reportArgumentType]
        loss=functions.get("loss"),  # pyright: ignore[reportArgumentType]
        functions=functions,
        file=path,
    )


@contextmanager
def located_errors(task_file: Path | None) -> Iterator[None]:
    """Turn a failure in the task file, or in a neighbour of it, into one line naming the place."""
    try:
        yield
    except IntFedSVError:
        raise
    except Exception as error:
        place = place_of(error, task_file)
        if place is None:
            raise
        raise IntFedSVError(f"{place}: {describe(error)}") from error


def describe(error: BaseException) -> str:
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return " ".join(f"{type(error).__name__}: {detail}".split())


def place_of(error: BaseException, task_file: Path | None) -> str | None:
    """The deepest line of the user's own code that the error passed through."""
    if task_file is None:
        return None
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    own = [f"{file}:{line}" for file, line in frames if _is_users(Path(file), task_file)]
    return own[-1] if own else None


def _is_users(file: Path, task_file: Path) -> bool:
    # A virtual environment, or a checkout of this package, may lie inside the user's folder.
    is_ours = file.is_relative_to(sys.prefix) or file.is_relative_to(Path(__file__).parents[1])
    return file == task_file or (file.is_relative_to(task_file.parent) and not is_ours)


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("intfedsv_task", path)
    if spec is None or spec.loader is None:
        raise IntFedSVError(f"{path} cannot be imported")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def place_of_definition(path: Path, function: Callable) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else str(path)


def _check_parameters(path: Path, name: str, function: Callable) -> None:
    try:
        inspect.signature(function).bind(*PARAMETERS[name])
    except TypeError as error:
        wanted = f"{name}({', '.join(PARAMETERS[name])})"
        place = place_of_definition(path, function)
        raise IntFedSVError(f"{place}: {name} must be callable as {wanted}") from error


def _returning(
    path: Path, function: Callable, problem_of: Callable[[Any], str | None]
) -> Callable[..., Any]:
    def checked(*arguments: str) -> Any:
        with located_errors(path):
            result = function(*arguments)
            if problem := problem_of(result):
                raise IntFedSVError(f"{place_of_definition(path, function)}: {problem}")
        return result

    checked.__wrapped__ = function  # pyright: ignore[reportFunctionMemberAccess]
    return checked


def _model_problem(model: object) -> str | None:
    if not isinstance(model, nn.Module):
        return f"model() must return a torch.nn.Module, not {type(model).__name__}"
    if any(nn.parameter.is_lazy(tensor) for tensor in model.state_dict(keep_vars=True).values()):
        return "the model has lazy layers: run one batch through it before returning it"
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return "the model has no parameter to train"
    return None


def _data_problem(data: Any) -> str | None:
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        return f"this must return a Dataset with a length, not {type(data).__name__}"
    if len(data) and not (isinstance(example := data[0], tuple | list) and len(example) == 2):
        return "each example must be an (input, target) pair; put several inputs in a tuple or dict"
    return None

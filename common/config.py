"""Reads a config file and `KEY=VALUE` overrides into settings, or says in one line why not."""

import difflib
import os
import reprlib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from .errors import IntFedSVError
from .settings import BUILT_IN_TASKS, Config

MAX_CONFIG_BYTES = 1 << 20

Tree = dict[str, Any]


def load_config(path: Path | str | None = None, overrides: Sequence[str] = ()) -> Config:
    """Paths in the file are relative to the file, and those in overrides to the current folder."""
    tree = _anchored(_read(Path(path)), Path(path).parent) if path else {}
    return with_overrides(tree, overrides)


def with_overrides(tree: Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    for override in overrides:
        tree = _merged(tree, _anchored(_parse_override(override), Path()))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise IntFedSVError(_explain(error)) from error


def revised(config: Config, section: str, **changes: Any) -> Config:
    """`config` with those of the changes that are not None, checked like any other setting."""
    given = {key: value for key, value in changes.items() if value is not None}
    return with_overrides(_merged(config.model_dump(), {section: given}))


def with_default_roster(config: Config) -> Config:
    """For our own commands, which know beforehand who takes part and for how long."""
    federation = config.federation
    return revised(config, "federation", clients=federation.names, rounds=federation.rounds)


def flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read(path: Path) -> Tree:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_BYTES + 1)
        if len(text) > MAX_CONFIG_BYTES:
            raise IntFedSVError(f"{path} is over 1 MB, which is too large for a config")
        return tomllib.loads(text)
    except OSError as error:
        raise IntFedSVError(f"cannot read the config {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise IntFedSVError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except RecursionError as error:
        raise IntFedSVError(f"{path} is nested too deeply for a config") from error
    except ValueError as error:
        raise IntFedSVError(f"{path} is not valid TOML: {error}") from error


def _parse_override(override: str) -> Tree:
    key, equals, text = override.partition("=")
    if not equals:
        raise IntFedSVError(f"--set takes KEY=VALUE, such as federation.rounds=3, not {override!r}")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        value = text.strip()  # a bare word, as typed in a shell
    for part in reversed(key.strip().split(".", maxsplit=2)):
        value = {part: value}
    return value  # pyright: ignore[reportReturnType]  # split gives at least one part


def _merged(tree: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    result = dict(tree)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = _merged(result[key], value) if both_tables else value
    return result


def _anchored(tree: Tree, folder: Path) -> Tree:
    """Make the tree's paths absolute, so that they hold in any process and in the ledger."""

    def anchor(table: Any, *keys: str) -> None:
        for key in keys:
            if isinstance(table, dict) and isinstance(path := table.get(key), str):
                table[key] = os.path.abspath(folder / os.path.expanduser(path))  # noqa: PTH100, PTH111

    if tree.get("task") not in BUILT_IN_TASKS:
        anchor(tree, "task")
    anchor(tree.get("data"), "dir", "glove")
    if isinstance(federation := tree.get("federation"), dict):
        keys = federation.get("node_keys")
        anchor(keys, *(keys if isinstance(keys, dict) else ()))
    return tree


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown setting {key!r}{_suggestion(key)}"
    if problem["type"] == "value_error":
        return f"{key or 'config'}: {problem['msg'].removeprefix('Value error, ')}"
    wanted = "should be a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{key} {wanted.removeprefix('Input ')}, not {reprlib.repr(problem['input'])}"


def _suggestion(key: str) -> str:
    known = list(_keys(Config))
    same_word = [name for name in known if name.endswith("." + key.rpartition(".")[2].lower())]
    close = same_word or difflib.get_close_matches(key.lower()[:100], known, n=1)
    return f": did you mean {close[0]!r}?" if close else ""


def _keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{name}.")

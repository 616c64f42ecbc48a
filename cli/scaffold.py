"""`intfedsv init`: a folder to start one's own federation from."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from ..common.errors import IntFedSVError

TEMPLATES = Path(__file__).parent / "templates"
FILES = {
    "federation.toml": "federation.toml",
    "task.py": "task.py",
    "docker-compose.yml": "docker-compose.yml",
    "Dockerfile": "Dockerfile",
    "dockerignore": ".dockerignore",
}
DATA_HOLDERS = ("server", "north", "south", "west")
PACKAGES = ("cli", "client", "common", "server", "tasks", "transport", "valuation")


def init(folder: Annotated[Path, Argument(metavar="DIR", help="Made if it is missing.")]) -> None:
    """Write a config, a task file and a compose file that run as they are."""
    for name in [*FILES.values(), "requirements.txt", ".intfedsv"]:
        if (folder / name).exists():
            raise IntFedSVError(f"{folder / name} exists and is left alone: choose another folder")
    try:
        _copy_package(folder)
        for template, name in FILES.items():
            shutil.copyfile(TEMPLATES / template, folder / name)
        for holder in DATA_HOLDERS:  # or Docker would make them, owned by root
            (folder / "data" / holder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise IntFedSVError(f"cannot write to {folder}: {error.strerror}") from error
    print(f"In {folder}, run `intfedsv run federation.toml` or `docker compose up`.")
    print("Then put your own model and data in task.py.")


def _copy_package(folder: Path) -> None:
    """The image is built from a copy of this very installation, wherever that came from."""
    from importlib import metadata

    copy = folder / ".intfedsv"
    for package in PACKAGES:
        source, target = Path(__file__).parents[1] / package, copy / "intfedsv" / package
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    installed = metadata.distribution("intfedsv")
    about = copy / f"intfedsv-{installed.version}.dist-info"
    about.mkdir()
    (about / "METADATA").write_text(f"Name: intfedsv\nVersion: {installed.version}\n")
    needed = [line for line in installed.requires or () if "extra ==" not in line]
    header = "# What the image installs. Add what your task imports."
    (folder / "requirements.txt").write_text("\n".join([header, *needed, ""]))

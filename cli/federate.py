"""Commands that train: a whole federation here, or one side of it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..common.protocol import STATE_FOLDER
from . import options
from .options import Format
from .query import show

if TYPE_CHECKING:
    from ..common.settings import Config

log = logging.getLogger(__name__)

Certificates = Annotated[
    Path, Option("--certs", metavar="DIR", help="This side's folder from `intfedsv certs`.")
]
FromRun = Annotated[
    str | None,
    Option(
        "--from",
        metavar="RUN",
        envvar="INTFEDSV_FROM",
        help="Start a new run from this run's final model.",
    ),
]
TensorBoard = Annotated[
    bool, Option("--tensorboard", help="Also log the learning curve and shares for TensorBoard.")
]


def run(
    config_file: options.ConfigFile = None,
    out: options.Out = options.RUNS,
    overrides: options.Overrides = None,
    in_process: Annotated[
        bool, Option("--in-process", help="Train the clients in turn in this process.")
    ] = False,
    resume: options.Resuming = False,
    name: options.RunName = None,
    from_run: FromRun = None,
    tensorboard: TensorBoard = False,
    port: Annotated[int, Option(min=0, max=65535, help="On loopback; 0 takes a free one.")] = 0,
) -> None:
    """Run a whole federation on this machine, and show its report."""
    config = _settings(config_file, overrides, name)
    from ..server.app import Federation
    from ..server.rounds.recorder import Resume
    from .launcher import run_in_process, run_over_grpc

    resuming = Resume.LATEST if resume else Resume.NEVER
    federation = Federation(
        config,
        out,
        name=name,
        resume=resuming,
        from_run=from_run,
        tensorboard=tensorboard,
        trust_counts=True,
    )
    if in_process:
        run_in_process(federation)
    else:
        run_over_grpc(federation, port)
    _show_result(out, federation.run_name)


def server(
    config_file: options.ConfigFile = None,
    certificates: Certificates = Path("certs/server"),
    listen: Annotated[str, Option(metavar="HOST:PORT")] = "127.0.0.1:9092",
    out: options.Out = options.RUNS,
    overrides: options.Overrides = None,
    resume: options.Resuming = False,
    resume_unfinished: Annotated[
        bool,
        Option(
            "--resume-unfinished",
            envvar="INTFEDSV_RESUME_UNFINISHED",
            help="Go on with the latest run if it is unfinished, or else start a new one.",
        ),
    ] = False,
    name: options.RunName = None,
    from_run: FromRun = None,
    tensorboard: TensorBoard = False,
) -> None:
    """Run the server of a federation whose clients are elsewhere."""
    config = _settings(config_file, overrides, name)
    from ..server.app import Federation
    from ..server.rounds.recorder import Resume
    from .launcher import listening

    otherwise = Resume.UNFINISHED if resume_unfinished else Resume.NEVER
    resuming = Resume.LATEST if resume else otherwise
    federation = Federation(
        config, out, name=name, resume=resuming, from_run=from_run, tensorboard=tensorboard
    )
    with listening(federation, listen, certificates) as grid:
        log.info("Listening on %s, port %d", listen.rpartition(":")[0], grid.port)
        federation.serve(grid)
    _show_result(out, federation.run_name)


def client(
    certificates: Certificates,
    config_file: options.ConfigFile = None,
    address: Annotated[str, Option("--server", metavar="HOST:PORT")] = "127.0.0.1:9092",
    overrides: options.Overrides = None,
    threads: Annotated[int | None, Option(min=1, help="For training. Default: all cores.")] = None,
    patience: Annotated[
        float, Option(min=0, help="Seconds to go on trying while there is no server.")
    ] = 3600,
    state: Annotated[
        Path,
        Option(
            metavar="DIR", envvar="INTFEDSV_STATE", help="For its receipts and privacy account."
        ),
    ] = Path(STATE_FOLDER),
) -> None:
    """Run one client. Its name is the one on its certificate."""
    from ..common.config import load_config

    config = load_config(config_file, overrides or ())
    from .launcher import ready_client

    ready_client(config, certificates, threads, state)(address, patience=patience)


def _settings(config_file: Path | None, overrides: list[str] | None, name: str | None) -> Config:
    """Checked before PyTorch is imported, so that a slip is answered at once."""
    from ..common.config import load_config, with_default_roster
    from ..common.names import checked_name

    if name is not None:
        checked_name(name)
    return with_default_roster(load_config(config_file, overrides or ()))


def _show_result(out: Path, run: str | None) -> None:
    from ..server.reports import load_report

    log.info("The reports and the final model are in %s", out)
    show(load_report(out, run=run), Format.table)

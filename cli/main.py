"""The entry point: registers the commands, and turns errors into one line."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer.core

from ..common.errors import IntFedSVError
from ..common.logs import escape_unprintable_output, show_logs
from . import certs, compare, federate, query, scaffold, serve, settle, verify

INTERRUPTED = 128 + signal.SIGINT

# Or Typer escapes even plain help for Rich, and prints "\[required]".
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Federated learning that tells a consortium what each member contributed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(federate.run, query.report, query.utilities, query.value, query.runs),
    *(settle.settle, serve.serve, compare.compare, verify.verify, verify.prune, scaffold.init),
    *(federate.server, federate.client),
):
    app.command()(command)
app.add_typer(certs.app, name="certs")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"intfedsv {version('intfedsv')}")
        raise typer.Exit


@app.callback()
def _options(
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    show_logs(logging.DEBUG if debug else logging.INFO)


def main() -> None:
    escape_unprintable_output()
    # Like Ctrl-C, a stop signal unwinds: the ledger is closed and child processes are ended.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="intfedsv")
    except IntFedSVError as error:
        debugging = logging.getLogger("intfedsv").isEnabledFor(logging.DEBUG)
        logging.getLogger("intfedsv").error("%s", error, exc_info=debugging)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            os._exit(INTERRUPTED)  # a round may be being valued; it is done again on resuming
        raise

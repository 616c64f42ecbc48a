"""Starts the two sides of a federation on this machine."""

import importlib
import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from ..client.app import by_name, clients_of
from ..common.errors import IntFedSVError
from ..common.logs import show_logs
from ..common.settings import Config
from ..server.app import Federation
from ..transport.grpc_grid import GrpcGrid
from ..transport.in_process import InProcessGrid
from ..transport.node import run_client
from ..transport.tls.certificates import client_directory, client_name, create_federation

if TYPE_CHECKING:  # our own modules import Flower first, with its telemetry off
    from flwr.app import Context, Message

LOOPBACK = "127.0.0.1"
OPTIMISERS_NEED = "torch._dynamo"  # the first one made imports it, which takes seconds
START_METHOD = "spawn" if os.name == "nt" else "forkserver"  # Windows cannot fork
EXIT_SECONDS = 3
CORES = torch.get_num_threads()


def ready_client(
    config: Config, certificates: Path, threads: int | None, state: Path | None = None
) -> Callable[..., None]:
    """Load and check a client's task. Calling the result with an address takes part in the run."""
    if threads:
        torch.set_num_threads(threads)
    clients = clients_of(config, state)
    clients(client_name(certificates)).check()
    importlib.import_module(OPTIMISERS_NEED)  # now, and not against a round's deadline
    return partial(run_client, by_name(clients), certificates=certificates)


@contextmanager
def listening(federation: Federation, address: str, certificates: Path) -> Iterator[GrpcGrid]:
    """Clients are sent home only after a finished run. After any other end they wait for resume."""
    names = federation.config.federation.names
    with GrpcGrid(address, certificates, names, reply_limit=federation.reply_limit) as grid:
        yield grid
        grid.finish()


def run_in_process(federation: Federation) -> None:
    config = federation.config
    _quieten_clients()
    clients = clients_of(config, federation.out)
    for name in config.federation.names:
        clients(name).check()
    app, threads = by_name(clients), torch.get_num_threads()

    def answer(message: Message, context: Context) -> Message:
        # A client has as many threads as over gRPC, so that sums round alike. The server has all.
        torch.set_num_threads(_threads_each(config))
        try:
            return app(message, context)
        finally:
            torch.set_num_threads(threads)

    federation.serve(InProcessGrid(answer, config.federation.names))


def run_over_grpc(federation: Federation, port: int) -> None:
    config = federation.config
    with tempfile.TemporaryDirectory(prefix="intfedsv-") as temporary:
        folder = Path(temporary)
        create_federation(folder, config.federation.names, [LOOPBACK])
        with (
            _Clients() as clients,
            listening(federation, f"{LOOPBACK}:{port}", folder / "server") as grid,
        ):
            clients.start(config, f"{LOOPBACK}:{grid.port}", folder, federation.out)
            federation.serve(grid)


class _Clients:
    """The client processes, none of which outlives the `with` block or this process."""

    def __init__(self) -> None:
        # Forked from one process that has imported PyTorch, they start in a moment and share it.
        multiprocessing.set_forkserver_preload([__name__, OPTIMISERS_NEED])
        self._context = multiprocessing.get_context(START_METHOD)
        self._processes: list[BaseProcess] = []

    def __enter__(self) -> _Clients:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        deadline = time.monotonic() + (0 if kind else EXIT_SECONDS)
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def start(self, config: Config, address: str, folder: Path, out: Path) -> None:
        """Returns once each has loaded its data, so that a slow start costs nobody a round."""
        level = logging.getLogger("intfedsv").level
        pipes: dict[str, Connection] = {}
        for name in config.federation.names:
            pipes[name], theirs = self._context.Pipe(duplex=False)
            arguments = (config, client_directory(folder, name), out, address, level, theirs)
            process = self._context.Process(target=_client_main, args=arguments, name=name)
            process.start()
            self._processes.append(process)
            theirs.close()
        for name, pipe in pipes.items():
            try:
                problem = pipe.recv_bytes().decode()
            except EOFError:
                problem = "it ended while loading its data"
            if problem:
                raise IntFedSVError(f"{name}: {problem}")


def _client_main(
    config: Config, certificates: Path, out: Path, address: str, level: int, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the launcher, which ends us
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    show_logs(level)
    _quieten_clients()
    try:
        take_part = ready_client(config, certificates, _threads_each(config), out)
    except IntFedSVError as error:
        pipe.send_bytes(str(error).encode())
        return
    pipe.send_bytes(b"")
    take_part(address)


def _die_with_launcher() -> None:
    if launcher := multiprocessing.parent_process():
        launcher.join()
        os._exit(1)


def _quieten_clients() -> None:
    """Their receipts prove nothing on the server's own machine, and would bury its progress."""
    if not logging.getLogger("intfedsv").isEnabledFor(logging.DEBUG):
        for side in ("client", "transport"):
            logging.getLogger(f"intfedsv.{side}").setLevel(logging.WARNING)


def _threads_each(config: Config) -> int:
    return max(1, CORES // len(config.federation.names))

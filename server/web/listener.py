"""Opens the port, and serves on it until stopped."""

import errno
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from ...common.errors import IntFedSVError

SHUTDOWN_SECONDS = 3


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        endpoint = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(endpoint, family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise IntFedSVError(f"{host!r} is no host: give an address such as 127.0.0.1") from error
    except OSError as error:
        option = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        cause = os.strerror(error.errno or 0).lower()
        raise IntFedSVError(
            f"cannot listen on port {port} of {host}: {cause}; choose another with {option}"
        ) from error
    # Otherwise a short answer waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_forever(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])

"""Hosts and ports as users type them."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Self

from ..common.errors import IntFedSVError

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_ADDRESS = re.compile(r"(?P<host>\[.+\]|[^:]+):(?P<port>[0-9]{1,5})")


def parse_host(text: str) -> IPAddress | str:
    try:
        return ipaddress.ip_address(text.strip().removeprefix("[").removesuffix("]"))
    except ValueError:
        name = text.strip().lower()
    if len(name) > 253 or not _HOST_NAME.fullmatch(name):
        raise IntFedSVError(
            f"{text!r} is not a host; give an IP address or an ASCII name such as fl.example.org, "
            "with no scheme or port"
        )
    return name


@dataclass(frozen=True)
class Address:
    host: IPAddress | str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.strip())
        if not match or int(match["port"]) > 65535:
            raise IntFedSVError(
                f"{text!r} is not an address; write HOST:PORT, such as fl.example.org:9092 or "
                "[::1]:9092"
            )
        return cls(parse_host(match["host"]), int(match["port"]))

    def __str__(self) -> str:
        bracketed = isinstance(self.host, ipaddress.IPv6Address)
        return f"[{self.host}]:{self.port}" if bracketed else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        if isinstance(self.host, str):
            return self.host.rpartition(".")[2] == "localhost"
        return self.host.is_loopback or self.host.is_unspecified

    def check_free(self) -> None:
        """Raise OSError unless a server can listen here.

        gRPC only logs why it could not bind, and is content with one of a name's addresses.
        """
        found = socket.getaddrinfo(str(self.host), self.port, type=socket.SOCK_STREAM)
        absent = []
        for family, _, _, _, endpoint in found:
            try:
                with socket.socket(family) as trial:
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    trial.bind(endpoint)
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
                absent.append(error)  # such as localhost's ::1 where IPv6 is off
        if len(absent) == len(found):
            raise absent[0]

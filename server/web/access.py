"""Where the page listens, and who is let in."""

import base64
import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from ...common.errors import IntFedSVError

MIN_TOKEN_LENGTH = 16
MAKE_TOKEN = "`openssl rand -hex 16` makes one"

_HOST_HEADER = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::[0-9]{1,5})?", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()  # what it may be called, beside loopback's names

    @classmethod
    def of(
        cls, host: str | None, token: str | None, names: Sequence[str], *, published: bool
    ) -> Self:
        """`published` says that a container's port is open on its machine's loopback only."""
        host = _plain(host or ("0.0.0.0" if published else cls.host))
        token = (token or "").strip() or None
        if token and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
            raise IntFedSVError(
                f"a token is {MIN_TOKEN_LENGTH} or more ASCII characters, no spaces: {MAKE_TOKEN}"
            )
        allowed = {_host_named(name) for name in names}
        if published and allowed:
            raise IntFedSVError("--published-on-loopback admits no other host: drop --allow-host")
        if not published and not _is_loopback(host):
            allowed |= {host, socket.gethostname().lower()}
        if allowed and not token:
            raise IntFedSVError(
                "other machines could read the reports at that address: set INTFEDSV_TOKEN or "
                f"--token ({MAKE_TOKEN})"
            )
        return cls(host, token, frozenset(allowed))

    def knows_host(self, header: str, reached_at: str) -> bool:
        """A foreign name that leads here is another site's page, trying to read this one."""
        if not (match := _HOST_HEADER.fullmatch(header)):
            return False
        host = _plain(match[1])
        return _is_loopback(host) or host in self.names or (bool(self.names) and host == reached_at)

    def admits(self, authorization: str) -> bool:
        """Programs send the token as a bearer's; a browser asks for it as a password."""
        if self.token is None:
            return True
        scheme, _, credentials = authorization.partition(" ")
        offered = credentials.strip().encode()
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        return hmac.compare_digest(offered, self.token.encode())


def _host_named(name: str) -> str:
    if not (match := _HOST_HEADER.fullmatch(name.strip())):
        raise IntFedSVError(f"--allow-host takes a name such as reports.example.org, not {name!r}")
    return _plain(match[1])


def _plain(host: str) -> str:
    return host.strip().lower().removeprefix("[").removesuffix("]")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

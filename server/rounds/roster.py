"""Who takes part, and which of the grid's nodes each of them is."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from flwr.serverapp import Grid

from ...common.errors import IntFedSVError
from ...common.settings import FederationSettings
from ...transport.base_grid import node_id_of
from ...transport.tls.credentials import fingerprint


class Roster:
    """If the rules name clients, only those take part. Otherwise each node that appears does."""

    def __init__(self, grid: Grid, rules: FederationSettings, stored: Iterable[str] = ()) -> None:
        self.grid = grid
        self.rules = rules
        self.names = list(rules.clients or stored)
        self._by_key = {
            fingerprint(_read_key(path)): name for name, path in rules.node_keys.items()
        }
        self._started = time.monotonic()
        self._last_seen: dict[str, float] = {}
        self._last_node: dict[str, int] = {}

    def connected(self) -> dict[str, int]:
        """The node id of each client that can be reached now, in the grid's order."""
        found = self.grid.get_nodes()
        nodes = {self._name(n.node_id, n.name, n.public_key): n.node_id for n in found}
        if self.rules.clients is None:
            self.names += sorted(nodes.keys() - set(self.names))
        admitted = set(self.names)
        nodes = {name: node for name, node in nodes.items() if name in admitted}
        self._last_seen |= dict.fromkeys(nodes, time.monotonic())
        self._last_node |= nodes
        return nodes

    def nodes(self) -> dict[str, int]:
        """An id for every client. One that was never seen has a stand-in."""
        return {name: self._last_node.get(name) or node_id_of(name) for name in self.names}

    def wait_for(self, least: int) -> None:
        """With no names to wait for, an open roster waits for a number of nodes."""
        deadline = time.monotonic() + self.rules.patience
        while self.rules.clients is None and len(self.connected()) < least:
            if time.monotonic() > deadline:
                raise IntFedSVError(f"fewer than {least} nodes have connected")
            time.sleep(0.2)

    def seconds_away(self, name: str) -> float:
        return time.monotonic() - self._last_seen.get(name, self._started)

    def players(self) -> dict[str, str]:
        """Who is paid for each client: its owner, or else itself."""
        owners = {client: owner for owner, held in self.rules.owners.items() for client in held}
        return {name: owners.get(name, name) for name in self.names}

    def as_grid(self, *, with_absent: bool = False) -> Grid:
        """The grid as a Flower strategy is shown it: without nodes that are not on the roster."""
        return cast(Grid, _RosterGrid(self, with_absent))

    def _name(self, node_id: int, name: str, public_key: bytes) -> str:
        """On a SuperLink a node is its key. Our grids have no keys, and vouch for the name."""
        if not public_key:
            return name or f"node-{node_id}"
        try:
            digest = fingerprint(serialization.load_pem_public_key(public_key))
        except ValueError:  # Flower's simulation gives its nodes random bytes
            digest = hashlib.sha256(public_key).hexdigest()
        return self._by_key.get(digest, f"node-{digest[:16]}")


class _RosterGrid:
    """Flower's strategies poll for nodes without end, so this also ends their wait."""

    def __init__(self, roster: Roster, with_absent: bool) -> None:
        self._roster = roster
        self._with_absent = with_absent
        self._deadline = time.monotonic() + max(roster.rules.patience, 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._roster.grid, name)

    def get_node_ids(self) -> list[int]:
        nodes = self._roster.nodes() if self._with_absent else self._roster.connected()
        if time.monotonic() > self._deadline:
            raise IntFedSVError(
                f"the strategy waits for more than the {len(nodes)} nodes there are"
            )
        return list(nodes.values())

    def get_nodes(self) -> list[Any]:
        shown = set(self.get_node_ids())
        return [node for node in self._roster.grid.get_nodes() if node.node_id in shown]


def clients_by_node(nodes: Mapping[str, int]) -> dict[int, str]:
    return {node: name for name, node in nodes.items()}


def _read_key(path: Path) -> PublicKeyTypes:
    try:
        return serialization.load_ssh_public_key(path.read_bytes())
    except (OSError, ValueError) as error:
        raise IntFedSVError(f"{path} is no readable OpenSSH public key: {error}") from error

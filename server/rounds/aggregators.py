"""What writes a round's train messages, and makes the next model from the admitted updates."""

import logging
import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Protocol

import torch
from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    Error,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp.strategy import FedAvg, Strategy

from ...common import protocol
from ...common.errors import IntFedSVError
from ...tasks.batches import State
from ...transport.flower_internals import ErrorCode
from ..evaluation import weighted_mean
from ..ledger import UpdateRecord
from .admission import Admitted
from .roster import Roster, clients_by_node

log = logging.getLogger(__name__)

Orders = dict[str, Message]  # a train message for each client; it is addressed anew when sent


class Aggregator(Protocol):
    count_key: str
    arrays: ArrayRecord | None  # the model as a strategy made it, perhaps in other types

    def configure(self, number: int, arrays: ArrayRecord, clients: Sequence[str] | None) -> Orders:
        """Messages for these clients. With None, a strategy samples by itself."""
        ...

    def aggregate(
        self, number: int, start: State, admitted: Admitted
    ) -> tuple[State, MetricRecord | None]:
        """The next model, and the clients' training metrics."""
        ...

    def fresh(self) -> Aggregator:
        """One that has seen no round, for a member that trains alone."""
        ...


class WeightedMean:
    """FedAvg, but in the roster's order and the model's own types. `fedavg` gives the keys."""

    def __init__(self, fedavg: FedAvg, config: ConfigRecord, roster: Roster) -> None:
        self.count_key = fedavg.weighted_by_key
        self.arrays: ArrayRecord | None = None
        self._fedavg = fedavg
        self._config = config
        self._roster = roster

    def configure(self, number: int, arrays: ArrayRecord, clients: Sequence[str] | None) -> Orders:
        config = ConfigRecord({**self._config, protocol.ROUND: number})
        content = {self._fedavg.arrayrecord_key: arrays, self._fedavg.configrecord_key: config}
        nodes = self._roster.nodes()
        return {
            client: Message(RecordDict(content), nodes[client], MessageType.TRAIN)
            for client in clients or nodes
        }

    def aggregate(
        self, number: int, start: State, admitted: Admitted
    ) -> tuple[State, MetricRecord | None]:
        if not admitted.states:
            return start, None
        state = weighted_mean(start, list(admitted.states.values()), admitted.weights)
        contents = list(admitted.contents.values())
        try:
            return state, self._fedavg.train_metrics_aggr_fn(contents, self.count_key)
        except Exception as error:  # one client's odd metrics must not end the run
            log.warning("The clients' training metrics cannot be averaged: %r", error)
            return state, None

    def fresh(self) -> WeightedMean:
        return self


class StrategyAggregator:
    """Any Flower strategy. It sees admitted updates only, in the roster's order.

    The tensors in `averaged` take the weighted mean, whatever the strategy makes of them.
    """

    def __init__(
        self,
        strategy: Strategy,
        config: ConfigRecord,
        roster: Roster,
        averaged: Collection[str] = (),
    ) -> None:
        self.count_key = innermost(strategy).weighted_by_key
        self.arrays: ArrayRecord | None = None
        self._strategy = strategy
        self._config = config  # one for all rounds, as in Flower: a strategy may alter it for good
        self._roster = roster
        self._averaged = averaged
        self._orders: Orders = {}

    def configure(self, number: int, arrays: ArrayRecord, clients: Sequence[str] | None) -> Orders:
        own = self.arrays or arrays
        # For given clients it is shown everyone, or it would wait for `min_available_nodes`.
        grid = self._roster.as_grid(with_absent=clients is not None)
        messages = list(self._strategy.configure_train(number, own, self._config, grid))
        names = clients_by_node(self._roster.nodes())
        written = {names.get(message.metadata.dst_node_id): message for message in messages}
        if None in written or len(written) < len(messages):
            raise IntFedSVError("a strategy may send one train message to each node on the roster")
        for message in messages:  # clients get the model in its own types
            for key in [key for key, record in message.content.items() if record is own]:
                message.content[key] = arrays
        if clients is None:
            clients = [name for name in self._roster.names if name in written]
        self._orders = {name: written.get(name) or messages[0] for name in clients if messages}
        return self._orders

    def aggregate(
        self, number: int, start: State, admitted: Admitted
    ) -> tuple[State, MetricRecord | None]:
        replies = [self._reply(update, start, admitted) for update in admitted.updates]
        self._orders = {}
        arrays, metrics = self._strategy.aggregate_train(number, replies)
        if arrays is None:
            return start, metrics
        state = self._in_types_of(start, arrays)
        if self._averaged:
            part = {name: start[name] for name in start if name in self._averaged}
            state |= weighted_mean(part, list(admitted.states.values()), admitted.weights)
        self.arrays = arrays
        return state, metrics

    def fresh(self) -> StrategyAggregator:
        """Call it on an aggregator that is kept unused."""
        try:
            strategy, config = deepcopy((self._strategy, self._config))
        except Exception as error:  # whatever an attribute's own hooks raise
            raise IntFedSVError(
                f"solo training needs a copy of the strategy for each member, and copying failed "
                f"({error}): give it a __deepcopy__, or pass solo=False"
            ) from error
        return StrategyAggregator(strategy, config, self._roster, self._averaged)

    def _reply(self, update: UpdateRecord, start: State, admitted: Admitted) -> Message:
        order = self._orders[update.client]
        if update.client not in admitted.states:
            return Message(Error(ErrorCode.UNKNOWN, update.reason), reply_to=order)
        # A stored round has only its tensors and weights.
        content = admitted.contents.get(update.client) or RecordDict(
            {protocol.ARRAYS: ArrayRecord(), protocol.METRICS: MetricRecord({self.count_key: 0})}
        )
        for key in protocol.records_of(content, ArrayRecord):
            state = admitted.states[update.client]
            content[key] = ArrayRecord({name: state[name] for name in start})
        for metrics in protocol.records_of(content, MetricRecord).values():
            if self.count_key in metrics:
                metrics[self.count_key] = update.weight
        return Message(content, reply_to=order)

    def _in_types_of(self, start: State, arrays: ArrayRecord) -> State:
        """As `load_state_dict` would take them."""
        made, who = arrays.to_torch_state_dict(), type(self._strategy).__name__
        if {k: v.shape for k, v in made.items()} != {k: v.shape for k, v in start.items()}:
            raise IntFedSVError(f"{who} made arrays whose keys or shapes are not the model's")
        state = {name: made[name].to(like.dtype).contiguous() for name, like in start.items()}
        for name, tensor in state.items():
            if not (torch.isfinite(tensor) | (tensor == start[name])).all():
                raise IntFedSVError(f"{who} made a model with NaN or infinity in {name}")
        return state


def innermost(strategy: Strategy) -> FedAvg:
    """Whose settings count: Flower's wrappers keep theirs in `.strategy`. FedAvg's by default."""
    while not isinstance(strategy, FedAvg):
        strategy = getattr(strategy, "strategy", None) or FedAvg()
    return strategy


@contextmanager
def aside() -> Iterator[None]:
    """For calls that the app alone would not make: they leave its log and its sampling alone."""
    logger, drawn = logging.getLogger("flwr"), random.getstate()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
        random.setstate(drawn)

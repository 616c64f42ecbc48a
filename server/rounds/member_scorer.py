"""Has the members score coalitions on their own test data, for a server that has none."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.serverapp.strategy import FedAvg

from ...common import protocol
from ...common.errors import IntFedSVError
from ...common.scoring_messages import (
    ARRAYS_KEY,
    CONFIG_KEY,
    COUNT_KEY,
    KEY,
    ScoringRequest,
    Split,
    read_refusal,
    read_sums_reply,
    unpack_rows,
)
from ...common.settings import Config
from ...tasks.batches import State
from ...tasks.state import digest_of, portable
from ...transport.failures import one_line
from ..evaluation import Metric, resolve_metric
from ..game.panel import describe_panel, panel_of
from ..ledger import RunRecord
from ..scoring.pooling import PooledEvaluation, PooledScore, checked_sums, pooled
from .admission import reason_of
from .exchange import Exchange, Gate
from .global_model import GlobalModel
from .roster import Roster

log = logging.getLogger(__name__)

_NO_UPDATES = np.zeros((1, 0), dtype=bool)


class MemberScorer:
    """The panel of scorers is fixed when a run starts, and every one of them scores every model.

    So all of a run's scores are on the same data. `orders` go with each request.
    """

    classes = None

    def __init__(
        self, roster: Roster, model: GlobalModel, metric: Metric, orders: Mapping[str, ConfigRecord]
    ) -> None:
        self.metric = metric
        self.gate: Gate | None = None
        self._roster = roster
        self._model = model
        self._orders = orders
        self._panel: dict[str, Split] = {}

    @property
    def size(self) -> int:
        return sum(split.examples for split in self._panel.values())

    def open_panel(self, initial: State, resumed: RunRecord | None) -> str:
        """Find who scores, and describe that for the run's header. No update is sent for this."""
        if resumed:
            self._panel = {name: Split(**split) for name, split in panel_of(resumed).items()}
        else:
            self._panel = self._volunteers(initial)
        names = ", ".join(self._panel)
        log.info("Coalitions are scored on %d test examples, at %s", self.size, names)
        return describe_panel({name: split.model_dump() for name, split in self._panel.items()})

    def mode_for(self, mode: str, clients: int) -> str:
        return "exact"

    def sample_outputs(self, start: State, states: Sequence[State], examples: int) -> None:
        return None

    def score(self, state: State) -> PooledScore:
        result = self.evaluate(state, [], [], _NO_UPDATES)
        return PooledScore(float(result.scores[0]), None, by_scorer=result.by_scorer[0])

    def evaluate(
        self,
        start: State,
        states: Sequence[State | None],
        weights: Sequence[float],
        members: np.ndarray,
        **_: Any,
    ) -> PooledEvaluation:
        # Updates are sorted by digest, and coalitions after that, so no order follows the roster.
        present = {at: state for at, state in enumerate(states) if state and weights[at] > 0}
        order = sorted(present, key=lambda at: digest_of(present[at]))
        distinct, places = np.unique(members[:, order], axis=0, return_inverse=True)
        request = ScoringRequest(
            self._model.in_order(start),
            [self._model.in_order(present[at]) for at in order],
            [weights[at] / sum(weights) for at in order],
            distinct,
        )
        panel = list(self._panel)
        exchange = Exchange(self._roster, panel, "Scoring", quorum=len(panel), gate=self.gate)
        replies = dict(self._ask(exchange, request))
        sums = [self._sums(name, replies[name], len(distinct)) for name in panel]
        pooling = self._panel[panel[0]].pooling
        results = [pooled(self.metric, pooling, row) for row in zip(*sums, strict=True)]
        scores, tables = (np.array(column)[places] for column in zip(*results, strict=True))
        return PooledEvaluation(scores, 0.0, "exact", None, by_scorer=tables)

    def _volunteers(self, initial: State) -> dict[str, Split]:
        names = list(self._roster.names)
        exchange = Exchange(self._roster, names, "The call for scorers")
        splits, reasons = {}, dict.fromkeys(names, "it did not answer in time")
        for name, reply in self._ask(exchange, ScoringRequest(initial, [], [], _NO_UPDATES)):
            try:
                splits[name] = _read(reply)[0]
                del reasons[name]
            except ValueError as error:
                reasons[name] = one_line(str(error))
        if not splits:
            raise IntFedSVError(f"no member can score coalitions; {names[0]}: {reasons[names[0]]}")
        for name, reason in reasons.items():
            log.warning("%s will score no coalitions in this run: %s", name, reason)
        panel = {name: splits[name] for name in names if name in splits}
        forms = {(s.meaning, s.pooling, s.width): name for name, s in panel.items()}
        if len(forms) > 1:
            first, second, *_ = forms.values()
            raise IntFedSVError(
                f"the sums of {first} and {second} cannot be pooled: give them the same model and "
                "metric, and test data with labels of the same form"
            )
        return panel

    def _ask(self, exchange: Exchange, request: ScoringRequest) -> Iterator[tuple[str, Message]]:
        frozen = self._model.frozen
        own = {protocol.FROZEN_DIGEST: digest_of(frozen)} if frozen else {}
        records = {**request.records(), **self._orders}
        records[KEY] = ConfigRecord({**self._orders[KEY], **own})

        def compose(client: str, node: int) -> Message:
            content = RecordDict(records)
            if client in exchange.lacking_frozen:
                content[protocol.FROZEN] = ArrayRecord(portable(frozen))
            return Message(content, node, MessageType.EVALUATE, ttl=exchange.ttl)

        return exchange.replies(compose)

    def _sums(self, name: str, reply: Message, coalitions: int) -> Iterator[Any]:
        try:
            split, packed = _read(reply)
            if split != self._panel[name]:
                raise ValueError("its test data is not what it was when the run began")
            rows = unpack_rows(packed, split.width)
            for _ in range(coalitions):
                yield checked_sums(split.pooling, next(rows))
        except (ValueError, OSError, EOFError, StopIteration, zlib.error) as error:
            raise IntFedSVError(
                f"{name} did not score the coalitions: {one_line(str(error)) or 'some are missing'}"
                ". Finished rounds are kept: have it mend that, and go on with --resume"
            ) from error


def request_orders(
    config: Config, fedavg: FedAvg, evaluate_config: ConfigRecord
) -> dict[str, ConfigRecord]:
    """What our own client needs to build its evaluator, and the mod to call an app's handler."""
    orders = {
        protocol.SEED: config.seed,
        protocol.METRIC: config.valuation.metric,
        ARRAYS_KEY: fedavg.arrayrecord_key,
        CONFIG_KEY: fedavg.configrecord_key,
        COUNT_KEY: fedavg.weighted_by_key,
    }
    # Always the same round, since a handler might choose its examples by that.
    handlers = ConfigRecord({**evaluate_config, protocol.ROUND: 1})
    return {KEY: ConfigRecord(orders), protocol.CONFIG: handlers}


def handlers_metric(name: object, lower_is_better: bool | None) -> Metric:
    """The number of this name in the replies of an app's own evaluate handler."""
    if not isinstance(name, str):
        raise IntFedSVError("where the members score, metric= names a number that they return")
    if lower_is_better is not None:
        return Metric(name, not lower_is_better)
    try:
        return Metric(name, resolve_metric(name).higher_is_better)
    except ValueError as error:
        raise IntFedSVError(
            f"say which way {name!r} improves: lower_is_better=True or False"
        ) from error


def _read(reply: Message) -> tuple[Split, bytes]:
    if refusal := reason_of(reply) if reply.has_error() else read_refusal(reply.content):
        raise ValueError(refusal)
    return read_sums_reply(reply.content)

"""The steps of a round, in their order: choose, ask, admit, aggregate, measure and record."""

import logging
import time
from collections.abc import Callable

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp.strategy import Result, Strategy

from ...common.errors import IntFedSVError
from ...common.scores import shown_metric, shown_score
from ...common.settings import OWN_APP
from ..ledger import RoundRecord
from .admission import Admitted, admit, measured
from .aggregators import Aggregator, StrategyAggregator, innermost
from .counts import Counts
from .exchange import Exchange
from .member_scorer import MemberScorer
from .recorder import Recorder
from .roster import Roster, clients_by_node
from .selection import select_clients
from .solos import Solos
from .train_requests import ask_to_train

log = logging.getLogger(__name__)


class RoundLoop:
    """`slots` says how many of so many clients train in a round. With None the strategy samples.

    `strategy` asks for the app's own evaluation at the clients.
    """

    def __init__(
        self,
        recorder: Recorder,
        roster: Roster,
        counts: Counts,
        aggregator: Aggregator,
        slots: Callable[[int], int] | None,
        strategy: Strategy,
    ) -> None:
        self._recorder = recorder
        self._roster = roster
        self._counts = counts
        self._aggregator = aggregator
        self._slots = slots
        self._strategy = strategy
        alone = aggregator.fresh() if recorder.run.config.valuation.solo else None
        self._solos = Solos(recorder, roster, counts, alone)
        if isinstance(recorder.scorer, MemberScorer):  # it too sends out trained models
            recorder.scorer.gate = self._solos

    def run(
        self,
        evaluate_config: ConfigRecord,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None,
    ) -> Result:
        """Train the rounds that the ledger lacks, and finish the run."""
        run, result = self._recorder.run, Result()
        if isinstance(self._aggregator, StrategyAggregator) and run.rounds and not run.finished:
            self._roster.wait_for(innermost(self._strategy).min_available_nodes)
            for record in run.rounds:
                self._replay(record)
                self._evaluation(record.number, evaluate_config)  # it too samples at random
        done = len(run.rounds)
        for number in range(done, self._roster.rules.rounds + 1):
            if number > done and (metrics := self._train(number)):
                result.train_metrics_clientapp[number] = metrics
            if number > done and (metrics := self._evaluate(number, evaluate_config)):
                result.evaluate_metrics_clientapp[number] = metrics
            if evaluate_fn and (metrics := evaluate_fn(number, self._arrays())):
                result.evaluate_metrics_serverapp[number] = metrics
        self._recorder.finish()
        result.arrays = self._arrays()
        return result

    def _arrays(self) -> ArrayRecord:
        """The model for the app: as its own strategy made it, if it has one."""
        if self._roster.rules.strategy == OWN_APP and self._aggregator.arrays:
            return self._aggregator.arrays.copy()
        return ArrayRecord(self._recorder.state)

    def _train(self, number: int) -> MetricRecord | None:
        """Run a round, and give the clients' training metrics."""
        recorder, roster, aggregator = self._recorder, self._roster, self._aggregator
        roster.wait_for(innermost(self._strategy).min_available_nodes)
        chosen = self._slots and select_clients(
            recorder.run, roster.names, number, self._slots(len(roster.names))
        )
        orders = aggregator.configure(number, ArrayRecord(recorder.state), chosen)
        self._solos.ensure(orders)
        began, run, start = time.perf_counter(), recorder.run, recorder.state
        exchange = Exchange(roster, list(orders), f"Round {number}", gate=self._solos)
        admitted = admit(
            exchange.asked,
            ask_to_train(exchange, orders, recorder),
            start=start,
            buffers=recorder.model.buffers,
            counts=self._counts,
            count_key=aggregator.count_key,
            before_training=number == 1,
        )
        del orders  # they hold a copy of the model
        self._solos.settle()
        for update in admitted.updates:
            if update.reason:
                log.warning(
                    "Round %d: %s is %s: %s", number, update.client, update.status, update.reason
                )
        admitted = measured(admitted, run, start, recorder.model.buffers, recorder.scorer)
        state, metrics = aggregator.aggregate(number, start, admitted)
        record = recorder.record(admitted, state, list(map(self._counts.record, roster.names)))
        metric = run.header.metric
        log.info(
            "Round %d of %d: %d of %d updates, %s %.4f, %.1f s",
            *(number, roster.rules.rounds, len(record.accepted), len(record.updates)),
            *(shown_metric(metric), shown_score(metric, record.end_score)),
            time.perf_counter() - began,
        )
        return metrics

    def _evaluate(self, number: int, config: ConfigRecord) -> MetricRecord | None:
        """The app's own evaluation at the clients."""
        messages = self._evaluation(number, config)
        if not messages:
            return None
        if number < self._roster.rules.rounds:  # after the last, nobody trains again
            names = clients_by_node(self._roster.nodes())
            clients = [names[message.metadata.dst_node_id] for message in messages]
            self._solos.ensure(clients)
            owing = self._solos.owing(clients)
            messages = [m for m, name in zip(messages, clients, strict=True) if name not in owing]
        replies = self._roster.grid.send_and_receive(messages, timeout=self._roster.rules.deadline)
        return self._strategy.aggregate_evaluate(number, list(replies))

    def _evaluation(self, number: int, config: ConfigRecord) -> list[Message]:
        """No messages if FedAvg would wait for more nodes to send them to."""
        fedavg = innermost(self._strategy)
        needed = max(fedavg.min_evaluate_nodes, fedavg.min_available_nodes)
        if not fedavg.fraction_evaluate or len(self._roster.connected()) < needed:
            return []
        arrays, grid = ArrayRecord(self._recorder.state), self._roster.as_grid()
        return list(self._strategy.configure_evaluate(number, arrays, config, grid))

    def _replay(self, record: RoundRecord) -> None:
        """Give a strategy its state back, such as its momentum, by showing it a stored round."""
        refusal = f"cannot resume {self._recorder.run.name}: given round {record.number} again"
        start, states, stored = self._recorder.stored_round(record)
        try:
            asked = [update.client for update in record.updates]
            self._aggregator.configure(record.number, ArrayRecord(start), asked)
            admitted = Admitted(record.updates, states)
            made = self._aggregator.aggregate(record.number, start, admitted)[0]
        except Exception as error:  # a user's strategy may raise anything
            raise IntFedSVError(
                f"{refusal}, with only its updates and weights, the strategy fails ({error}). "
                "Start a new run"
            ) from error
        if not all(torch.allclose(made[key], stored[key], 1e-5, 1e-7) for key in stored):
            raise IntFedSVError(
                f"{refusal}, the strategy makes another model: its settings have changed, or it "
                "draws at random. Restore them, or start a new run"
            )

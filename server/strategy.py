"""The Flower strategy: it takes FedAvg's place, and stores and values every round."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result, Strategy
from torch import nn
from torch.utils.data import Dataset

from ..common.config import revised
from ..common.errors import IntFedSVError
from ..common.logs import show_logs
from ..common.settings import OWN_APP, Config
from ..tasks.batches import State
from .evaluation import Metric
from .ledger.heartbeat import heartbeat
from .reports.publisher import Publisher
from .rounds.aggregator_choice import make_aggregator, named_strategy, with_own_strategy
from .rounds.aggregators import innermost
from .rounds.counts import Counts
from .rounds.global_model import GlobalModel, state_of
from .rounds.loop import RoundLoop
from .rounds.member_scorer import handlers_metric
from .rounds.recorder import Recorder, Resume
from .rounds.resuming import exclusive_ledger, mention_unfinished, parent_run, run_to_resume
from .rounds.roster import Roster
from .rounds.scorer_choice import ScorerChoice
from .scoring.coalition_scores import plan_scoring
from .scoring.cost import check_cost
from .scoring.fingerprints import as_begun
from .settlement.signing import public_key

log = logging.getLogger(__name__)

FEDAVG_ROUNDS = 3


class IntFedSV(FedAvg):
    """Takes FedAvg's place in a ServerApp, and writes a ledger and reports to `out`.

    Coalitions are scored by `model` on `validation_data`, by `score(arrays)`, or by the members.
    Their updates make the next model by `strategy`, or else as in FedAvg, which takes the other
    keyword arguments. docs/flower.md describes them all.
    """

    _app_is_ours = False

    def __init__(
        self,
        model: nn.Module | None = None,
        validation_data: Dataset | None = None,
        *,
        score: Callable[[ArrayRecord], float] | None = None,
        scored_by: Literal["server", "members"] | None = None,
        strategy: Strategy | None = None,
        solo: bool = False,
        out: Path | str = "runs",
        config: Config | None = None,
        metric: str | Callable[..., float] | Metric | None = None,
        lower_is_better: bool | None = None,
        name: str | None = None,
        resume: Resume | bool = False,
        from_run: str | int | None = None,
        trust_counts: bool = False,
        tensorboard: bool = False,
        **fedavg: Any,
    ) -> None:
        terms = {"solo": solo, "lower_is_better": lower_is_better, "scored_by": scored_by}
        config = revised(config or Config(), "valuation", **terms)
        if not self._app_is_ours and config.task == Config().task:
            config = config.model_copy(update={"task": OWN_APP})

        configures, aggregates = map(self._overrides, ("configure_train", "aggregate_train"))
        if strategy and (fedavg or configures or aggregates):
            raise IntFedSVError(
                "strategy= samples and aggregates, so give FedAvg's arguments and methods to it"
            )
        fedavg.setdefault("fraction_train", config.federation.fraction)
        super().__init__(**fedavg)
        self._inner = strategy
        self._samples = bool(strategy or configures)
        if self._samples or aggregates or config.federation.strategy == OWN_APP:
            config = with_own_strategy(config, samples=self._samples, has_fraction=bool(strategy))
        else:
            named_strategy(config.federation, self)  # so that a slip shows before training

        if config.valuation.scored_by == "members" and not self._app_is_ours:
            lower = config.valuation.lower_is_better or lower_is_better
            metric = handlers_metric(metric or config.valuation.metric, lower)
            config = revised(config, "valuation", metric=metric.name)
        self._scoring = ScorerChoice.of(config, model, validation_data, score, metric)
        if not isinstance(metric, Metric) and (score or metric):
            config = revised(config, "valuation", metric=self._scoring.metric.name)
        if config.federation.clients:
            plan_scoring(config, config.federation.players)
        self.config = config
        self._out = Path(out)
        self._name = name
        if isinstance(resume, bool):
            resume = Resume.LATEST if resume else Resume.NEVER
        self._resume = resume
        self._from_run = from_run
        self._trust_counts = trust_counts
        self._tensorboard = tensorboard
        self.run_name: str | None = None  # known once it has started

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int | None = None,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Run the rounds that the ledger does not hold yet. `timeout` is a round's deadline."""
        if not log.hasHandlers():  # in a user's app, progress would otherwise be lost
            show_logs(logging.INFO)
        if num_rounds is None:
            num_rounds = self.config.federation.stated_rounds or FEDAVG_ROUNDS
        strategy = self._inner or self
        changes = {"deadline": timeout, "fraction": innermost(strategy).fraction_train}
        self.config = revised(self.config, "federation", rounds=num_rounds, **changes)
        config = train_config or ConfigRecord()
        opening = self._opened(grid, state_of(initial_arrays), evaluate_config or ConfigRecord())
        del initial_arrays  # a copy of the model, which the caller need not have kept
        with opening as (recorder, roster, counts):
            aggregator = make_aggregator(strategy, config, roster, recorder.model)
            slots = None if self._samples else self._slots
            loop = RoundLoop(recorder, roster, counts, aggregator, slots, strategy)
            result = loop.run(evaluate_config or ConfigRecord(), evaluate_fn)
            self._sign_off(recorder, roster)
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self.run_name is None:
            raise IntFedSVError(
                "IntFedSV must be the outermost strategy, and be started itself: "
                "write IntFedSV(..., strategy=Wrapper(FedAvg(), ...)).start(...)"
            )
        return super().configure_train(server_round, arrays, config, grid)

    @contextmanager
    def _opened(
        self, grid: Grid, initial: State, evaluate_config: ConfigRecord
    ) -> Iterator[tuple[Recorder, Roster, Counts]]:
        """Take up a stored run, or begin a new one."""
        with (
            exclusive_ledger(self._out) as ledger,
            closing(Publisher(ledger, tensorboard=self._tensorboard)) as publisher,
        ):
            parent, run = parent_run(ledger, self._from_run), None
            if self._resume is not Resume.NEVER:
                finished = self._resume is Resume.LATEST
                run = run_to_resume(ledger, self.config, self._name, parent, finished=finished)
            self.config = config = as_begun(run, self.config) if run else self.config
            roster = Roster(grid, config.federation, run.names if run else ())
            stored = run.clients if run else ()
            counts = Counts(config.federation.examples, stored, trusted=self._trust_counts)
            model = GlobalModel(self._scoring.model, initial, is_ours=self._app_is_ours)
            fedavg = innermost(self._inner or self)
            known = config, roster, model, initial, run, fedavg, evaluate_config
            with Recorder(
                ledger,
                config,
                model,
                partial(self._scoring.make, *known),
                operator=public_key(ledger.folder),
                publish=publisher.publish,
                write_file=publisher.write_file,
            ) as recorder:
                if run:
                    recorder.resume(run, parent)
                else:
                    mention_unfinished(ledger)
                    recorder.prepare(dict(initial), parent)
                    self._introduce(roster, counts)
                    self._announce(recorder, roster)
                    recorder.begin(self._name, roster.names, parent)
                initial.clear()  # the recorder has the model now
                self.run_name = recorder.run.name
                with heartbeat(ledger.folder, recorder.run.id):
                    yield recorder, roster, counts

    def _announce(self, recorder: Recorder, roster: Roster) -> None:
        """Say what a new run will take, and refuse one that cannot be done."""
        scorer, players = recorder.scorer, len(set(roster.players().values()))
        plan = plan_scoring(self.config, players).on(scorer.mode_for)
        log.info("%s", plan)
        states = recorder.state, recorder.model.frozen
        check_cost(self.config, plan, len(roster.names), *states, self._out, scorer.size)

    def _slots(self, clients: int) -> int:
        """How many train in a round, by FedAvg's own rule."""
        return max(int(clients * self.fraction_train), self.min_train_nodes, 1)

    def _introduce(self, roster: Roster, counts: Counts) -> None:
        """Called before a new run is entered in the ledger."""
        roster.wait_for(innermost(self._inner or self).min_available_nodes)

    def _sign_off(self, recorder: Recorder, roster: Roster) -> None:
        """Called once the run is finished."""

    def _overrides(self, method: str) -> bool:
        """Whether a subclass, or another base class of it, has its own version."""
        return any(method in vars(own) for own in set(type(self).__mro__) - set(IntFedSV.__mro__))

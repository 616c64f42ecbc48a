"""The ServerApp: runs the federation that a config describes, on any Flower Grid."""

import logging
from contextlib import suppress
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.serverapp import Grid, ServerApp

from ..common import protocol
from ..common.config import load_config, with_default_roster
from ..common.errors import IntFedSVError
from ..common.logs import show_logs
from ..common.scoring_messages import MAX_REPLY_BYTES
from ..common.settings import OWN_APP, Config
from ..tasks.loading import load_task
from ..tasks.state import split_state
from ..tasks.task_file import located_errors
from .rounds.aggregator_choice import STRATEGIES
from .rounds.counts import Counts
from .rounds.declared_privacy import warn_of_drowning_noise
from .rounds.exchange import Exchange
from .rounds.recorder import Recorder, Resume
from .rounds.roster import Roster
from .rounds.updates import RejectedUpdate, declared_count
from .scoring.validation import load_validation, metric_of
from .strategy import IntFedSV

log = logging.getLogger(__name__)

RECEIPT_SECONDS = 10
MESSAGE_OVERHEAD_BYTES = 1 << 20


class Federation(IntFedSV):
    """The strategy as our own ClientApp knows it: clients also introduce themselves first, and
    get the chain's head at the end. Constructing it checks the task and touches no network."""

    _app_is_ours = True

    def __init__(
        self,
        config: Config,
        out: Path,
        *,
        name: str | None = None,
        resume: Resume = Resume.NEVER,
        from_run: str | int | None = None,
        trust_counts: bool = False,
        tensorboard: bool = False,
    ) -> None:
        if config.federation.strategy == OWN_APP:
            raise IntFedSVError(f"federation.strategy should be one of {', '.join(STRATEGIES)}")
        self.out = out
        self._task = load_task(config)
        self._members_score = config.valuation.scored_by == "members"
        if self._members_score:
            model, data = self._task.seeded_model(config.seed), None
            metric = metric_of(self._task, config)
        else:
            model, data, metric = load_validation(self._task, config)
        self._model = model
        super().__init__(
            model,
            data,
            solo=config.valuation.solo,
            out=out,
            config=with_default_roster(config),
            metric=metric,
            name=name,
            resume=resume,
            from_run=from_run,
            trust_counts=trust_counts,
            tensorboard=tensorboard,
        )
        self.fraction_evaluate = 0.0  # the server scores; passing this to FedAvg draws a warning

    @property
    def reply_limit(self) -> int:
        """Bytes enough for an update in the wrong precision, so that it gets the right reason."""
        trained = split_state(self._model)[0].values()
        limit = sum(2 * tensor.nbytes + 1024 for tensor in trained) + MESSAGE_OVERHEAD_BYTES
        return max(limit, MAX_REPLY_BYTES) if self._members_score else limit

    def serve(self, grid: Grid) -> None:
        config = self.config
        log.info(
            "%s: %d clients, %d rounds of %d epochs, seed %d",
            *(Path(config.task).name, len(config.federation.names), config.federation.rounds),
            *(config.training.epochs, config.seed),
        )
        settings = {
            protocol.SEED: self.config.seed,
            protocol.METRIC: self._scoring.metric.name,
            protocol.MULTI_LABEL: self._scoring.metric.meaning.is_multi_label,
            protocol.TRAINING: self.config.training.model_dump_json(),
        }
        with located_errors(self._task.file):
            self.start(
                grid,
                ArrayRecord(split_state(self._model)[0]),
                train_config=ConfigRecord(settings),
            )

    def _slots(self, clients: int) -> int:
        return max(1, round(clients * self.fraction_train))

    def _introduce(self, roster: Roster, counts: Counts) -> None:
        """Ask for the counts, so that one that cannot be believed stops the run untrained."""
        declared, answers = {}, {}
        for client, reply in Exchange(roster, roster.names, "The roll call").replies(_query):
            if reply.has_content():
                answers[client] = reply.content
                with suppress(RejectedUpdate):  # its updates will be rejected for the same reason
                    declared[client] = declared_count(reply.content, protocol.EXAMPLES)
        counts.admit(declared, before_training=True)
        warn_of_drowning_noise(answers, declared, self._model.parameters())

    def _sign_off(self, recorder: Recorder, roster: Roster) -> None:
        head, present = recorder.run.head, recorder.run.rounds[-1].accepted
        receipts = [_query(c, node, head) for c, node in roster.connected().items() if c in present]
        list(roster.grid.send_and_receive(receipts, timeout=RECEIPT_SECONDS))


def _query(client: str, node: int, head: str | None = None) -> Message:
    config = ConfigRecord({protocol.CHAIN_HEAD: head} if head else {})
    return Message(RecordDict({protocol.CONFIG: config}), node, MessageType.QUERY)


app = ServerApp()


@app.main()
def _on_superlink(grid: Grid, context: Context) -> None:
    """The run config gives the paths `config` and `out` on the SuperLink's machine."""
    paths = {key: str(context.run_config.get(key, "")) for key in ("config", "out")}
    if not all(Path(path).is_absolute() for path in paths.values()):
        raise IntFedSVError("the run config needs `config` and `out`, both absolute paths")
    show_logs(logging.INFO)  # so that `flwr run --stream` shows the progress
    resume = Resume.LATEST if context.run_config.get("resume") else Resume.NEVER
    config, parent = load_config(Path(paths["config"])), str(context.run_config.get("from", ""))
    Federation(config, Path(paths["out"]), resume=resume, from_run=parent or None).serve(grid)

"""One run on the server: it stores each round, has it valued, and keeps the reports current."""

import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from enum import Enum
from typing import Self

import numpy as np

from ...common.chunks import Piece
from ...common.errors import IntFedSVError
from ...common.settings import Config
from ...tasks.batches import State
from ...tasks.state import decode, digest_of, pieces_of
from ..evaluation import Evaluator, Score, weighted_mean
from ..game.game import Game
from ..game.panel import is_by_members
from ..ledger import MODEL_FILE, ClientRecord, Ledger, RoundRecord, RunHeader, RunRecord, SoloRecord
from ..ledger.measures import solo_step
from ..scoring.coalition_scores import require_finite, value_stored_round
from ..scoring.fingerprints import changed_settings, same_data, scores_agree
from ..scoring.pooling import scorer_arrays
from ..scoring.scorer import Scorer
from ..scoring.worth_scores import score_worth
from .admission import Admitted
from .evidence import FLOAT32_MAX
from .feedback import kept_mean, steer
from .global_model import GlobalModel
from .memory import release_unused
from .resuming import link_to

log = logging.getLogger(__name__)


class Resume(Enum):
    NEVER = "never"
    UNFINISHED = "unfinished"  # after a finished run, start a new one
    LATEST = "latest"  # after a finished run, there is nothing to do


class Recorder:
    """Call `prepare` and `begin`, or else `resume`. `operator` is the key that signs statements.

    `make_scorer` also gives the digest of what is scored on. A scorer copies the frozen
    parameters, so it is made once those are in the model.
    """

    def __init__(
        self,
        ledger: Ledger,
        config: Config,
        model: GlobalModel,
        make_scorer: Callable[[], tuple[Scorer, str]],
        *,
        operator: str,
        publish: Callable[[RunRecord], None],
        write_file: Callable[[RunRecord, str, bytes], None],
    ) -> None:
        self.model = model
        self.operator = operator
        self._ledger = ledger
        self._config = config
        self._make_scorer = make_scorer
        self._publish, self._write_file = publish, write_file
        self._valuing = ThreadPoolExecutor(1, thread_name_prefix="valuation")
        self._backlog: list[Future[None]] = []
        self.run: RunRecord
        self.state: State
        self.scorer: Scorer
        self._validation: str
        self._score: Score

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """A run that has to stop still values what it stored, unless the user interrupts it."""
        interrupted = kind is not None and not issubclass(kind, Exception)
        self._valuing.shutdown(wait=not interrupted, cancel_futures=interrupted)

    def prepare(self, initial: State, parent: RunRecord | None) -> None:
        """Score the model that a new run will start from: `initial`, or the parent's last."""
        if parent:
            parts = [decode(self._ledger.tensors(parent.id, one)) for one in parent.final_tensors]
            initial = self.model.continue_from(parts[-1] | parts[0], parent.name)
        self.scorer, self._validation = self._make_scorer()
        self.state, self._score = self.model.held(initial), self.scorer.score(initial)
        metric, score = self.scorer.metric, self._score.score
        require_finite(score, self.scorer)
        if not metric.higher_is_better and score <= 0:
            raise IntFedSVError(
                f"the initial model's {metric.name} is {score}: where lower is better, utilities "
                "are fractions of it, so it must be above zero"
            )

    def begin(self, name: str | None, clients: Sequence[str], parent: RunRecord | None) -> None:
        metric, classes, frozen = self.scorer.metric, self.scorer.classes, self.model.frozen
        header = RunHeader(
            settings=self._config.model_dump(mode="json"),
            metric=metric.name,
            higher_is_better=metric.higher_is_better,
            architecture=self.model.architecture,
            validation=self._validation,
            initial_model=digest_of(self.state),
            frozen=digest_of(frozen) if frozen else None,
            initial_score=self._score.score,
            arrays={} if classes is None else {"classes": classes},
            parent=link_to(parent),
        )
        tensors = {header.initial_model: pieces_of(self.state)}
        if header.frozen:
            tensors[header.frozen] = pieces_of(frozen)
        self.run = self._ledger.run(self._ledger.begin_run(name, header, clients, tensors))

    def resume(self, run: RunRecord, parent: RunRecord | None) -> None:
        self.run, header = run, run.header
        if run.pruned:
            raise IntFedSVError(f"{run.name} is finished and pruned: start a new run")
        differences = changed_settings(run, self._config)
        if parent and link_to(parent) != header.parent:
            differences.append(f"it did not start from {parent.name}")
        if self.model.architecture != header.architecture:
            differences.append("the model's layers differ")
        latest = decode(self._ledger.tensors(run.id, run.latest_model))
        if not differences and latest.keys() != set(self.model.keys):
            differences.append("the initial arrays have other keys")
        if not differences:
            if header.frozen:
                self.model.load_frozen(decode(self._ledger.tensors(run.id, header.frozen)))
            self.scorer, self._validation = self._make_scorer()
            if not same_data(header.validation, self._validation):
                differences.append("the validation data differs")
        if not differences:
            self.state = self.model.held(self.model.in_order(latest))
            self._score = self.scorer.score(self.state)
            if not scores_agree(run.latest_score, self._score.score, self.scorer):
                differences.append("the model or the metric computes another score")
        if differences:
            then = "It is finished:" if run.finished else "Restore that, or start anew. Later,"
            raise IntFedSVError(
                f"cannot resume {run.name}: {'; '.join(differences)}. {then} --from {run.name} "
                "trains its final model further, in a new run with any settings"
            )
        log.info("Resuming %s after round %d", run.name, len(run.rounds))
        if not run.finished:
            self._value_soon(run.rounds)

    def initial_state(self) -> State:
        return self._stored(self.run.header.initial_model)

    def stored_round(self, record: RoundRecord) -> tuple[State, dict[str, State], State]:
        """Its starting model, its accepted updates, and the model that it made."""
        states = {name: self._stored(str(own.tensors)) for name, own in record.accepted.items()}
        return self._stored(record.start_model), states, self._stored(record.end_model)

    def record_solo(
        self, member: str, state: State, rounds: int, weight: int, steps: dict[str, float]
    ) -> None:
        """`rounds` of its rounds brought an update, and `steps` has each client's usual one."""
        digest, arrays = digest_of(state), {"rounds": np.array(rounds), "weight": np.array(weight)}
        arrays |= {solo_step(client): np.array(step, np.float32) for client, step in steps.items()}
        record = SoloRecord(member, None, digest, None, arrays)
        if not is_by_members(self.run):  # they see no solo model until all have their own
            record = self._scored(record, state)
        self._add_solo(record, {digest: pieces_of(state)} if record.tensors else {})

    def record_no_solo(self, member: str, reason: str) -> None:
        self._add_solo(SoloRecord(member, reason, None, None, {}), {})

    def record(
        self, admitted: Admitted, state: State, clients: Sequence[ClientRecord]
    ) -> RoundRecord:
        """Store the round, and move on to `state`, the model that its aggregator made."""
        self._raise_what_valuation_raised()
        weights = admitted.weights
        full = score = self._score if state is self.state else self.scorer.score(state)
        if self._config.federation.strategy != "fedavg":  # coalitions are means all the same
            mean = weighted_mean(self.state, list(admitted.states.values()), weights)
            full = self.scorer.score(mean) if weights else self._score
        require_finite(np.array([full.score, score.score]), self.scorer)
        record = RoundRecord(
            number=len(self.run.rounds) + 1,
            start_model=self.run.latest_model,
            end_model=digest_of(state),
            start_score=self._score.score,
            full_score=full.score,
            end_score=score.score,
            updates=admitted.updates,
            arrays=_by_example(start=self._score, full=full) | admitted.arrays,
        )
        evaluation = None
        if weights and self._config.federation.steered:
            run = replace(self.run, clients=tuple(clients), rounds=(*self.run.rounds, record))
            steering = steer(run, self.scorer, self.state, admitted.states)
            evaluation = steering.evaluation
            if steering.left_out.any():
                state = kept_mean(run, record, steering.left_out, self.state, admitted.states)
                score = self.scorer.score(state)
            arrays = record.arrays | {"gains": steering.gains, "left_out": steering.left_out}
            record = replace(
                record, end_model=digest_of(state), end_score=score.score, arrays=arrays
            )
        tables = scorer_arrays(start=self._score, full=full, end=score)
        record = replace(record, arrays=record.arrays | tables)
        self._ledger.add_round(
            self.run.id, record, clients, _files(record, admitted, state), evaluation
        )
        admitted.states.clear()  # valuation reads them from the ledger
        admitted.contents.clear()
        self.state, self._score = self.model.held(state), score
        self.run = self._ledger.run(self.run.id)
        release_unused()
        self._value_soon([record])
        return record

    def finish(self) -> None:
        """Of a run that was finished before, this only writes again the files that were lost."""
        if not self.run.finished:
            self._value_soon(self.run.rounds)  # if none passed, the one that moved most
            while self._backlog:
                self._backlog.pop(0).result()
            self._score_solos()
            score_worth(self._ledger, self._ledger.run(self.run.id), self.scorer)
        whole, others = self.model.files(self.state)
        for name, data in (others | {MODEL_FILE: whole}).items():
            self._write_file(self.run, name, data)
        # The files come first: a run that the ledger calls finished is not taken up again.
        self._publish(replace(self._ledger.run(self.run.id), finished=True))
        self._ledger.finish_run(self.run.id)

    def _score_solos(self) -> None:
        while unscored := [s for s in self.run.solos.values() if s.tensors and s.score is None]:
            solo = self._scored(unscored[0], self._stored(str(unscored[0].tensors)))
            self._add_solo(solo, {})

    def _add_solo(self, solo: SoloRecord, tensors: dict[str, list[Piece]]) -> None:
        """The run is not read again, which would read and check every other member's too."""
        stored = self._ledger.add_solo(self.run.id, solo, tensors)
        self.run = replace(self.run, solos=self.run.solos | {solo.member: stored})

    def _scored(self, solo: SoloRecord, state: State) -> SoloRecord:
        score = self.scorer.score(state)
        if not math.isfinite(score.score):
            return SoloRecord(solo.member, "its score is not a number", None, None, {})
        arrays = solo.arrays | _by_example(alone=score) | scorer_arrays(alone=score)
        return replace(solo, score=score.score, arrays=arrays)

    def _stored(self, digest: str) -> State:
        return self.model.in_order(decode(self._ledger.tensors(self.run.id, digest)))

    def _value_soon(self, records: Sequence[RoundRecord]) -> None:
        """Only our own evaluator is known to be safe beside the app's thread."""
        numbers = {record.number for record in records}
        if not isinstance(self.scorer, Evaluator):
            self._value(numbers)
            return
        self._backlog.append(self._valuing.submit(self._value, numbers))
        if self.model.is_large:
            self._backlog.pop().result()

    def _value(self, numbers: set[int]) -> None:
        game = Game(self._ledger.run(self.run.id))
        valued = game.rounds_to_value(self._config.valuation.threshold)[0]
        due = [record for record in valued if record.number in numbers]
        for record in due:
            if record is due[-1] or not game.is_evaluated(record):
                value_stored_round(self._ledger, self.scorer, game, record)
                self._publish(self._ledger.run(self.run.id))

    def _raise_what_valuation_raised(self) -> None:
        while self._backlog and self._backlog[0].done():
            self._backlog.pop(0).result()


def _files(record: RoundRecord, admitted: Admitted, state: State) -> dict[str, list[Piece]]:
    updates = {str(record.accepted[client].tensors): s for client, s in admitted.states.items()}
    return {digest: pieces_of(s) for digest, s in (updates | {record.end_model: state}).items()}


def _by_example(**scores: Score) -> dict[str, np.ndarray]:
    return {
        name: score.per_example.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
        for name, score in scores.items()
        if score.per_example is not None
    }

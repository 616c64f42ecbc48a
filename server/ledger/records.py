"""What the ledger holds, as plain values. Tensors are referred to by their SHA-256."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...common.config import with_overrides
from ...common.settings import Config

FORMAT = "0002"
FIRST_FORMAT = "0001"

Arrays = dict[str, np.ndarray]
Status = Literal["accepted", "invalid", "absent"]


@dataclass(frozen=True)
class RunHeader:
    """What is fixed when a run starts."""

    settings: dict[str, Any]
    metric: str
    higher_is_better: bool
    architecture: str  # a digest of the model's layers and shapes
    validation: str  # a digest of the validation data
    initial_model: str
    frozen: str | None
    initial_score: float
    arrays: Arrays  # "classes": each validation example's class, where there are classes
    parent: str | None = None  # the run whose final model it starts from, as "id:chain head"
    format: str = FORMAT


def parent_id(parent: str | None) -> int | None:
    return int(parent.partition(":")[0]) if parent else None


@dataclass(frozen=True)
class ClientRecord:
    name: str
    examples: int | None = None  # the roster's count, or else the first that it declared
    confirmed: bool = False  # whether the count is the roster's


@dataclass(frozen=True)
class UpdateRecord:
    """The outcome of asking one client to train in one round."""

    client: str
    status: Status
    reason: str | None = None
    declared: int | None = None
    weight: int = 0
    tensors: str | None = None
    arrays: Arrays | None = None  # measurements of the update, which flags are judged on


@dataclass(frozen=True)
class RoundRecord:
    number: int
    start_model: str
    end_model: str
    start_score: float
    full_score: float
    end_score: float  # differs from the full coalition's only under a feedback rule
    updates: tuple[UpdateRecord, ...]
    # "start" and "full": those two models' scores by validation example. Under a feedback rule
    # also "gains" and "left_out", by client.
    arrays: Arrays
    digest: str = ""

    @property
    def accepted(self) -> dict[str, UpdateRecord]:
        return {update.client: update for update in self.updates if update.status == "accepted"}


@dataclass(frozen=True)
class EvaluationRecord:
    """Scores of some of a round's coalitions, obtained together."""

    round: int
    mode: str
    error_bound: float
    coalitions: np.ndarray  # keys, as made by `coalition_keys`
    scores: np.ndarray
    arrays: Arrays  # "gains": each player's gain on each validation example
    digest: str = ""


@dataclass(frozen=True)
class SoloRecord:
    """The outcome of asking one member to train by itself."""

    member: str
    reason: str | None  # why it has no model
    tensors: str | None
    score: float | None
    arrays: Arrays
    digest: str = ""


@dataclass(frozen=True)
class WorthRecord:
    """The scores behind the estimate of what each coalition would reach by itself."""

    arrays: Arrays
    digest: str = ""


@dataclass(frozen=True)
class Publication:
    """What was written of a run. In format 0001, only the results were recorded."""

    results: tuple[dict[str, Any], ...] = ()  # the rows of `contributions`
    rule: str | None = None  # the version of the share rule that gave them
    files: dict[str, str] = field(default_factory=dict)  # each file's SHA-256, by its name


@dataclass(frozen=True)
class SettlementRecord:
    """Its terms and statements are JSON documents, kept just as they were sealed."""

    terms: dict[str, Any]
    statements: tuple[dict[str, Any], ...]
    seal: str
    signature: str
    files: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> int:
        return self.terms["id"]


@dataclass(frozen=True)
class RunSummary:
    id: int
    name: str
    task: str
    started_at: str
    finished: bool
    pruned: bool
    clients: int
    rounds: int
    planned_rounds: int
    metric: str
    score: float
    parent: int | None


@dataclass(frozen=True)
class RunRecord:
    id: int
    name: str
    finished: bool
    pruned: bool
    header: RunHeader
    digest: str
    clients: tuple[ClientRecord, ...]
    rounds: tuple[RoundRecord, ...]
    evaluations: tuple[EvaluationRecord, ...]
    solos: dict[str, SoloRecord] = field(default_factory=dict)
    worth: WorthRecord | None = None
    started_at: str = ""
    published: Publication = field(default_factory=Publication)
    closed_evaluations: int | None = None  # how many there were when it finished
    closing: str | None = None  # the digest over all that it held then

    @cached_property
    def config(self) -> Config:
        valuation = {"solo": False} | self.header.settings["valuation"]  # the first release's
        return with_overrides(self.header.settings | {"valuation": valuation})

    @cached_property
    def evaluations_by_round(self) -> dict[int, list[EvaluationRecord]]:
        found = {record.number: [] for record in self.rounds}
        for evaluation in self.evaluations:
            found[evaluation.round].append(evaluation)
        return found

    @property
    def format(self) -> str:
        """The format that it was begun in."""
        return self.header.format

    @property
    def names(self) -> list[str]:
        return [client.name for client in self.clients]

    @property
    def head(self) -> str:
        """The digest that covers the settings and every round so far."""
        return self.rounds[-1].digest if self.rounds else self.digest

    @property
    def latest_model(self) -> str:
        return self.rounds[-1].end_model if self.rounds else self.header.initial_model

    @property
    def final_tensors(self) -> list[str]:
        """The files that together make up the latest model."""
        return [self.latest_model, *filter(None, [self.header.frozen])]

    @property
    def latest_score(self) -> float:
        return self.rounds[-1].end_score if self.rounds else self.header.initial_score

    def utility(self, score: Any) -> Any:
        """Where lower is better, the part of the initial score that has been removed."""
        return score if self.header.higher_is_better else 1 - score / self.header.initial_score

    def utility_error(self, score_error: float) -> float:
        return abs(self.utility(score_error) - self.utility(0.0))


def coalition_keys(members: np.ndarray) -> np.ndarray:
    """Rows of members as text such as b"101": one digit a client, in the roster's order.

    Text holds any number of clients. Zeros at the end are dropped, so that a key stays the same
    when a client joins later; the empty coalition is b"".
    """
    digits = np.ascontiguousarray(members, dtype=np.uint8) + ord("0")
    return np.strings.rstrip(digits.view(f"S{members.shape[1]}")[:, 0], b"0")


def coalition_members(keys: np.ndarray, clients: int) -> np.ndarray:
    return keys.astype(f"S{clients}").view(np.uint8).reshape(len(keys), clients) == ord("1")

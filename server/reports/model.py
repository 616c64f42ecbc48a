"""A report, as it is written to JSON and served by the API."""

from typing import Literal

from pydantic import Field, computed_field

from ...common.json_model import JsonModel
from ...common.settings import Basis
from ..flags.findings import Finding, FlagName
from ..settlement.explanations import Step, Verdict
from .wording import Wording


class ClientReport(JsonModel):
    name: str
    lower: float = Field(description="IntFedSV's lower endpoint")
    upper: float = Field(description="IntFedSV's upper endpoint")
    midpoint: float
    error: float | None = Field(default=None, description="Of an estimated midpoint: a 95% bound")
    observed_lower: float | None = Field(
        default=None, description="Its least value in a valued round"
    )
    observed_upper: float | None = Field(
        default=None, description="Its greatest value in a valued round"
    )
    gain: float | None = Field(default=None, description="Its part of the valued rounds' progress")
    gain_error: float | None = Field(
        default=None,
        description="A 95% bound on what other validation examples would change in the gain",
    )
    share: float = Field(description="Its part of a payment, from 0 to 1")
    share_lower: float | None = Field(default=None, description="The low end of the share's range")
    share_upper: float | None = Field(default=None, description="The high end of that range")
    worth: float | None = Field(
        default=None, description="The utility that it would add, were every coalition retrained"
    )
    alone: float | None = Field(default=None, description="The score of the model it trained alone")
    earned: float = Field(default=0.0, description="What its share is proportional to")
    steps: list[Step] = Field(default=[], description="The arithmetic from its value to `earned`")
    reasons: list[str] = Field(default=[], description="Why its share is zero or reduced")
    amount: float | None = Field(default=None, description="Its part of the budget")
    flags: list[FlagName] = []
    evidence: list[Finding] = []
    round_values: list[float] = Field(default=[], description="Its value in each of valued_rounds")
    round_gains: list[float] = Field(default=[], description="Its gain in each of valued_rounds")
    class_gains: list[float] = Field(default=[], description="Its gain on each of classes alone")
    nodes: list[str] = Field(default=[], description="The clients that it owns, if it is an owner")
    examples: int | None = None
    examples_confirmed: bool | None = Field(
        default=None, description="Whether the roster vouches for the count, or it is only declared"
    )
    rounds_asked: int | None = None
    rounds_delivered: int | None = Field(default=None, description="Rounds with a real update")
    epsilon: float | None = Field(default=None, description="Privacy spent, by its declared noise")
    note: str | None = None


class RoundReport(JsonModel):
    number: int
    start: float | None = Field(description="The utility of the round's starting model")
    end: float = Field(description="The utility of the model that the round made")
    score: float | None = Field(
        default=None, description="That model's score, in the metric's own unit"
    )
    valued: bool


class RunInfo(JsonModel):
    id: int
    name: str
    task: str
    parent: int | None = Field(default=None, description="The run whose final model it began from")
    finished: bool
    planned_rounds: int
    metric: str
    higher_is_better: bool
    initial_score: float
    final_score: float
    chain_head: str = Field(description="The digest over the settings and all updates")
    seal: str = Field(description="The digest over those and the scores behind this report")


class Estimate(JsonModel):
    mode: Literal["screened", "sampled"]
    coalitions: int = Field(description="How many the values rest on, in each valued round")
    utility_error: float = Field(description="The 95% bound on each utility")
    sentence: str


class Rule(JsonModel):
    aggregation: Literal["mean", "by-value"]
    selection: Literal["random", "by-value"]
    added: float = Field(description="The utility that its models added over the full coalitions'")
    left_out: dict[str, list[int]] = Field(description="By client, the rounds it was left out of")


class ScorerReport(JsonModel):
    name: str
    examples: int = Field(description="The size of its test data")
    shared: float | None = Field(description="The final shared model's score on that data")
    own: float | None = Field(description="That of the model which its member trained alone")
    shares_without: dict[str, float] | None = Field(
        description="Each member's share, had only the other scorers scored"
    )
    largest_move: float | None = Field(description="The most that a share moves by that")


class Report(JsonModel):
    run: RunInfo | None = Field(default=None, description="Null for a report on a bare table")
    discount: float
    threshold: float | None
    shares_from: Basis = Field(description="The basis that the terms ask for")
    basis_used: str = Field(default="", description="That basis, or the rule that stands in for it")
    basis: str = Field(default="", description="The rule behind the shares, in a sentence")
    verdict: Verdict | None = Field(default=None, description="Null until there are values")
    distinction: str | None = Field(default=None, description="Which members can be told apart")
    budget: float | None = None
    estimate: Estimate | None = Field(default=None, description="Null when the values are exact")
    rule: Rule | None = Field(default=None, description="How values steered the training")
    valued_rounds: list[int]
    pending_rounds: list[int] = Field(
        default=[], description="Past the threshold, but not yet evaluated"
    )
    clients: list[ClientReport]
    rounds: list[RoundReport] = []
    classes: list[int] = []
    initial_utility: float | None = None
    unvalued_change: float | None = Field(
        default=None, description="The progress that no gain covers"
    )
    scorers: list[ScorerReport] = Field(default=[], description="Where the members scored the run")
    notes: list[str] = []

    @computed_field
    @property
    def has_values(self) -> bool:
        return bool(self.valued_rounds) or self.threshold is None  # as in a table of intervals

    @computed_field
    @property
    def wording(self) -> Wording:
        return Wording.of(self)

    @computed_field
    @property
    def status(self) -> str:
        """Whether the values are exact or estimated, and whether they may yet change."""
        final = not self.pending_rounds and (self.run is None or self.run.finished)
        return ("estimated" if self.estimate else "exact") + ("" if final else " so far")

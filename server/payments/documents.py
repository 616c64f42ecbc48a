"""A settlement and its statements, as JSON. Stored ones are read back for good, so a field may be
added only with a default, and none may be taken away."""

from pydantic import Field

from ...common.json_model import JsonModel
from ..settlement.explanations import Step
from .currencies import exact_amount


class SettledRun(JsonModel):
    id: int
    name: str
    digest: str = Field(description="Of the run's settings; a client's receipts name it")
    parent: int | None = Field(default=None, description="The run whose final model it began from")
    chain_head: str
    seal: str
    discount: float
    threshold: float | None
    basis: str = Field(description="The rule behind the shares, in a sentence")
    verdict: str | None
    estimate: str | None = Field(description="How the values were estimated; null if exact")
    metric: str
    higher_is_better: bool
    rounds: int
    initial_score: float
    final_score: float


class SettlementTerms(JsonModel):
    """What every member is told."""

    id: int
    settled_at: str
    runs: list[SettledRun]
    basis: str
    rule: str = Field(description="The version of the share rule")
    budget: float
    currency: str | None
    decimals: int
    corrects: int | None
    correction: str | None = Field(description="Why it corrects that settlement")
    previous: str | None = Field(description="The seal of the ledger's settlement before it")
    operator: str = Field(description="The public key that signs it")

    def money(self, minor_units: int) -> str:
        return f"{exact_amount(minor_units, self.decimals):,} {self.currency or ''}".strip()

    @property
    def budget_text(self) -> str:
        return self.money(round(self.budget * 10**self.decimals))


class Delivery(JsonModel):
    client: str
    round: int
    status: str
    update: str | None = Field(description="The update's digest")


class Flag(JsonModel):
    flag: str
    rounds: list[int]
    sentence: str
    cleared: str | None = Field(description="The operator's reason for clearing it")


class Contribution(JsonModel):
    """One member's part in one run."""

    run: int
    steps: list[Step]
    earned: float
    reasons: list[str]
    worth: float | None
    lower: float
    upper: float
    examples: int | None
    alone: float | None
    clients: list[str]
    deliveries: list[Delivery]
    flags: list[Flag]


class Payment(JsonModel):
    name: str
    share: float
    amount: float
    minor_units: int = Field(description="The amount in the currency's smallest unit")


class Statement(Payment):
    share_lower: float | None
    share_upper: float | None
    earned: float
    earned_by_all: float
    withheld: str | None = Field(description="The operator's reason for withholding the share")
    replaces: int | None = Field(description="The minor units in the settlement that is corrected")
    contributions: list[Contribution]
    salt: str = Field(description="So that other members, who see its digest, cannot guess it")


class Settlement(SettlementTerms):
    """As the operator sees it."""

    corrected_by: int | None
    seal: str
    payments: list[Payment]

"""What the flags say of a player."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field

from ...common.json_model import JsonModel

FlagName = Literal[
    "absent",
    "invalid",
    "no_update",
    "noise",
    "replayed",
    "token",
    "duplicate",
    "inflated_count",
    "harmful",
]


class Finding(JsonModel):
    flag: FlagName
    rounds: list[int]
    sentence: str = Field(description="The evidence, in plain words")


@dataclass(frozen=True)
class Conduct:
    """`asked` and `delivered` count rounds, and are None where a table does not tell."""

    findings: list[Finding] = field(default_factory=list)
    asked: int | None = None
    delivered: int | None = None
    missed_before_joining: int = 0
    # By flag, or "late", the part of the updates due from it that were not real or never came.
    lacking: dict[str, float] = field(default_factory=dict)
    copied: float = 0.0  # the part of its real updates that another player sent too
    twins: frozenset[str] = frozenset()  # those players
    hidden: bool = False  # its updates show nothing but the privacy noise that it declares

    @property
    def delivered_part(self) -> float:
        return max(round(1 - sum(self.lacking.values()), 12), 0.0)

    @property
    def is_harmful(self) -> bool:
        return any(finding.flag == "harmful" for finding in self.findings)

    def without(self, flags: Collection[str]) -> Conduct:
        """As if these flags had not been raised."""
        findings = [finding for finding in self.findings if finding.flag not in flags]
        lacking = {cause: part for cause, part in self.lacking.items() if cause not in flags}
        cleared = replace(self, findings=findings, lacking=lacking)
        return replace(cleared, copied=0.0, twins=frozenset()) if "duplicate" in flags else cleared

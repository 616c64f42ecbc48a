"""How each player behaved: its flags, and what they do to its share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ledger.records import RoundRecord, RunRecord, UpdateRecord
from .game import Game
from .model import Finding, FlagName
from .terms import Terms
from .values import Values


@dataclass(frozen=True)
class Conduct:
    findings: list[Finding] = field(default_factory=list)
    asked: int | None = None
    delivered: int | None = None

    @property
    def paid_fraction(self) -> float:
        return (self.delivered or 0) / self.asked if self.asked else 1.0


def assess(
    game: Game, valued: Sequence[RoundRecord], values: Values, terms: Terms
) -> dict[str, Conduct]:
    return {player: conduct_of(game.run, held) for player, held in game.holdings.items()}


def conduct_of(run: RunRecord, clients: Sequence[str]) -> Conduct:
    """Of one player, which holds these clients."""
    history = [
        (record.number, update)
        for record in run.rounds
        for update in record.updates
        if update.client in clients
    ]
    findings = [
        *_missed("absent", "No update came", history),
        *_missed("invalid", "Its update was rejected", history),
    ]
    delivered = sum(update.status == "accepted" for _, update in history)
    return Conduct(findings, len(history), delivered)


def _missed(flag: FlagName, what: str, history: list[tuple[int, UpdateRecord]]) -> list[Finding]:
    missed = [(number, update) for number, update in history if update.status == flag]
    if not missed:
        return []
    sentence = (
        f"{what} in {len(missed)} of the {len(history)} rounds that it was asked to train; "
        f"in round {missed[0][0]}, {missed[0][1].reason}."
    )
    return [Finding(flag=flag, rounds=sorted({number for number, _ in missed}), sentence=sentence)]

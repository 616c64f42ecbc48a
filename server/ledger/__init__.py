"""The SQLite file that holds runs: their settings, updates and scores."""

from .database import NoLedgerYet
from .ledger import MODEL_FILE, Ledger
from .records import (
    ClientRecord,
    EvaluationRecord,
    RoundRecord,
    RunHeader,
    RunRecord,
    RunSummary,
    SettlementRecord,
    SoloRecord,
    UpdateRecord,
    WorthRecord,
)

__all__ = [
    "MODEL_FILE",
    "ClientRecord",
    "EvaluationRecord",
    "Ledger",
    "NoLedgerYet",
    "RoundRecord",
    "RunHeader",
    "RunRecord",
    "RunSummary",
    "SettlementRecord",
    "SoloRecord",
    "UpdateRecord",
    "WorthRecord",
]

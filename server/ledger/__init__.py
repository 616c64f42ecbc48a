"""The SQLite file that holds runs: their settings, updates and scores."""

from .ledger import Ledger
from .records import (
    ClientRecord,
    EvaluationRecord,
    RoundRecord,
    RunHeader,
    RunRecord,
    RunSummary,
    UpdateRecord,
)

__all__ = [
    "ClientRecord",
    "EvaluationRecord",
    "Ledger",
    "RoundRecord",
    "RunHeader",
    "RunRecord",
    "RunSummary",
    "UpdateRecord",
]

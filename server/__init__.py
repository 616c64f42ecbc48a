"""What runs at the operator: the strategy, the ledger, evaluation and reports."""

from ..common.flower_offline import keep_flower_offline

keep_flower_offline()

"""The keys of the messages between the strategy and the ClientApp.

A train message and its reply are laid out as Flower's FedAvg lays them out.
"""

from collections.abc import Mapping

ARRAYS = "arrays"
FROZEN = "frozen"
CONFIG = "config"
METRICS = "metrics"

ROUND = "server-round"
EXAMPLES = "num-examples"
SEED = "seed"
TRAINING = "training"
METRIC = "metric"
FROZEN_DIGEST = "frozen-digest"
CLIP = "privacy-clip"
NOISE_MULTIPLIER = "privacy-noise-multiplier"
DELTA = "privacy-delta"
RHO = "privacy-rho"
CHAIN_HEAD = "chain-head"
RUN = "run-digest"
OPERATOR = "operator-key"
MULTI_LABEL = "multi-label"
ALONE = "alone"  # whether the arrays are the member's own solo model
PROXIMAL_MU = "proximal-mu"  # as FedProx sends it

STATE_FOLDER = "state"  # by default, where a client keeps its receipts and its privacy account

# Error codes of a client's reply, clear of Flower's own.
NEEDS_FROZEN = 200
TASK_FAILED = 201
DECLINED = 202  # to train alone


def records_of[Record](content: Mapping[str, object], kind: type[Record]) -> dict[str, Record]:
    """Unlike `RecordDict.array_records` and its kin, this makes no reference cycle, which would
    keep a whole model in memory until the garbage collector runs."""
    return {key: record for key, record in content.items() if isinstance(record, kind)}

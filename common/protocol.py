"""The keys of the messages between the strategy and the ClientApp.

A train message and its reply are laid out as Flower's FedAvg lays them out.
"""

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
CHAIN_HEAD = "chain-head"

# Error codes of a client's reply, clear of Flower's own.
NEEDS_FROZEN = 200
TASK_FAILED = 201

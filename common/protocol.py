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
FROZEN_DIGEST = "frozen-digest"
CHAIN_HEAD = "chain-head"

# The error code of a client that lacks the server's frozen parameters, beyond Flower's own codes.
NEEDS_FROZEN = 200

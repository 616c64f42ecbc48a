"""Which clients are asked to train in a round."""

from collections.abc import Sequence

import numpy as np

from ..common.seeds import derive_seed
from .ledger import RunRecord


def select_clients(run: RunRecord, names: Sequence[str], number: int) -> list[str]:
    slots = max(1, round(run.config.federation.fraction * len(names)))
    rng = np.random.default_rng(derive_seed(run.config.seed, "select", number))
    return [names[index] for index in sorted(rng.permutation(len(names))[:slots].tolist())]

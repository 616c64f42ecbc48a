"""What each player has added, before its conduct is counted."""

import numpy as np

from .terms import Terms
from .values import Values


def earnings(values: Values, initial_utility: float | None, terms: Terms) -> np.ndarray:
    if terms.shares == "gain" and values.gains is not None:
        return values.gains.sum(axis=0)
    # Every player is credited with an equal part of what the model knew at the start.
    return values.midpoint - (initial_utility or 0) / max(len(values.midpoint), 1)

"""From what each client earned to its part of a payment."""

from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Values are differences of scores, so a client that added nothing may be left with rounding dust.
_DUST = 1e-12


def shares_of(earned: ArrayLike) -> NDArray[np.float64]:
    """Floored at zero and summing to 1, or all zero if nobody earned anything."""
    earned = np.asarray(earned, dtype=np.float64)
    positive = np.where(earned > _DUST, earned, 0.0)
    return positive / positive.sum() if positive.any() else positive


def apportion(shares: ArrayLike, cents: int) -> list[int]:
    """Whole cents that sum to the budget: those left over go to the largest remainders."""
    parts = [Fraction(share) for share in np.asarray(shares, dtype=np.float64).tolist()]
    total = sum(parts)
    if total == 0:
        return [0] * len(parts)
    due = [part * cents / total for part in parts]
    paid = [int(amount) for amount in due]
    by_remainder = sorted(range(len(due)), key=lambda index: paid[index] - due[index])
    for index in by_remainder[: cents - sum(paid)]:
        paid[index] += 1
    return paid

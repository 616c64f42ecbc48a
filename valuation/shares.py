"""From what each client earned to its part of a payment."""

from collections.abc import Mapping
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


def apportion(shares: Mapping[str, float], cents: int) -> dict[str, int]:
    """Whole cents that sum to the budget. Those left over go to the largest remainders, and
    between equal ones to the first name, so that the roster's order does not matter."""
    total = sum(map(Fraction, shares.values()))
    if total == 0:
        return dict.fromkeys(shares, 0)
    due = {name: Fraction(share) * cents / total for name, share in shares.items()}
    paid = {name: int(amount) for name, amount in due.items()}
    # Equal shares may differ in their last bits, by the order in which they were summed.
    by_remainder = sorted(
        due, key=lambda name: (round(paid[name] - due[name], 6), not due[name], name)
    )
    for name in by_remainder[: cents - sum(paid.values())]:
        paid[name] += 1
    return paid

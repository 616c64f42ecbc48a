"""Finds players that lower the coalitions they join, from utilities alone."""

import numpy as np

from .model import Finding


def harm_findings(
    members: np.ndarray,
    utilities: np.ndarray,
    gains: np.ndarray,
    numbers: list[int],
    judged: np.ndarray,
) -> dict[int, Finding]:
    found = {}
    best = max(utilities.max(initial=0), 1e-9)
    for player in range(members.shape[1]):
        own = gains[judged[:, player], player]
        if len(own) > 1 and own.mean() * members.shape[1] / best < -0.4:
            found[player] = Finding(
                flag="harmful",
                rounds=list(np.array(numbers)[judged[:, player]].tolist()),
                sentence=f"It lowered the coalitions that it joined by {-own.mean():.3f} a round.",
            )
    return found

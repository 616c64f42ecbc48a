"""Finds clients that send the same update, and what such a group earns."""

from collections.abc import Mapping, Sequence

import numpy as np

from .earnings import earnings
from .game import Game
from .observations import Observations, of_peers
from .terms import Terms
from .unreal import (
    LEAST_DIMENSION,
    is_exact,
    is_layered,
    is_noised_copy,
    stands_out,
)
from .values import Values, values_of

# In a linear model a disguised copy shows only by its nearness: how many times nearer than usual.
ISOLATION = 30


def twins_of(seen: Observations, real: np.ndarray) -> np.ndarray:
    """For each round and client, a client that sent the same real update, or -1."""
    measures = seen.measures
    match = measures["twin"]
    crowd = seen.accepted.sum(axis=1, keepdims=True)
    # Honest clients may all solve an easy linear problem to the same last digits.
    same = is_exact(match) & (
        is_layered(measures) | stands_out(match) | (match["distance"] < 1e-12)
    )
    noised = is_noised_copy(seen, "twin")
    isolated = (
        (ISOLATION * match["distance"] < of_peers(match["distance"]))
        & (measures["dimension"] >= LEAST_DIMENSION)
        & (crowd > 3)
    )
    isolated &= isolated.sum(axis=0) >= np.maximum(0.8 * real.sum(axis=0), 3)
    twins = np.full(real.shape, -1)
    for row, column in np.argwhere(real & (same | noised | isolated)).tolist():
        other = seen.twin(row, column)
        if real[row, other] and (same[row, column] or not seen.private[row, other]):
            twins[row, column] = other
            if twins[row, other] < 0:
                twins[row, other] = column
    return twins


def earnings_without_copies(
    game: Game,
    utilities: np.ndarray,
    values: Values,
    terms: Terms,
    copied: Mapping[str, float],
    pairs: Sequence[tuple[str, str]],
) -> dict[str, float]:
    """Each group splits what one of it earns in the game that lacks the rest of it.

    `copied` is the part of each player's updates that another player sent too.
    """
    groups = {name: {name} for name in game.players}
    for first, second in pairs:
        joined = groups[first] | groups[second]
        groups.update(dict.fromkeys(joined, joined))
    # The one who stays is the one with the most work of its own.
    stays = {name: min(group, key=lambda n: (copied[n], n)) for name, group in groups.items()}
    kept = np.array([stays[name] == name for name in game.players])
    initial = game.run.utility(game.run.header.initial_score) if len(utilities) else 0
    apart = dict(zip(game.players, earnings(values, initial, terms).tolist(), strict=True))
    together = dict(apart)
    rows = ~game.members[:, ~kept].any(axis=1)
    if rows.sum() == 2 ** int(kept.sum()):  # a sample of coalitions does not hold that game
        smaller = values_of(game.members[rows][:, kept], utilities[:, rows], terms.discount)
        names = [name for name in game.players if stays[name] == name]
        together.update(zip(names, earnings(smaller, initial, terms).tolist(), strict=True))
    earned = {}
    for name in game.players:
        whole = together[stays[name]]
        earned[name] = (1 - copied[name]) * together[name] + copied[name] * whole / len(
            groups[name]
        )
    return earned

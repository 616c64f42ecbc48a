"""Puts values and conduct together into each client's line of a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...valuation.shares import apportion, shares_of
from .conduct import Conduct
from .earnings import earnings
from .model import ClientReport
from .terms import Terms
from .values import Values

LEFT_OUT = "It has delivered no accepted update, so it is left out of the game and gets zero."


def settle(
    players: Sequence[str],
    values: Values,
    conduct: Mapping[str, Conduct],
    initial_utility: float | None,
    terms: Terms,
) -> list[ClientReport]:
    """A line for everyone in `conduct`, in its order. One who is not a player gets zero."""
    earned = dict(zip(players, earnings(values, initial_utility, terms).tolist(), strict=True))
    earned |= {name: own.earned for name, own in conduct.items() if own.earned is not None}
    shares = shares_of([earned.get(name, 0) * own.paid_fraction for name, own in conduct.items()])
    cents = None
    if terms.budget_cents is not None:
        cents = apportion(dict(zip(conduct, shares.tolist(), strict=True)), terms.budget_cents)
    return [
        ClientReport(
            name=name,
            **_numbers(values, players.index(name)) if name in earned else _left_out(values),
            share=shares[index],
            amount=None if cents is None else cents[name] / 100,
            flags=list(dict.fromkeys(finding.flag for finding in own.findings)),
            evidence=own.findings,
            rounds_asked=own.asked,
            rounds_delivered=own.delivered,
            note=own.note if name in earned else LEFT_OUT,
        )
        for index, (name, own) in enumerate(conduct.items())
    ]


def settlement_notes(clients: Sequence[ClientReport], *, fallback: bool) -> list[str]:
    notes = []
    if fallback:
        notes.append("No round passed the threshold, so the round that moved most was valued.")
    if not any(client.share for client in clients):
        notes.append(
            "Every share is zero, and nothing is paid: no client is shown to have improved on "
            "the initial model with real updates."
        )
    return notes


def _numbers(values: Values, player: int) -> dict[str, Any]:
    by_round = values.by_round[:, player].tolist()
    gains = None if values.gains is None else values.gains[:, player]
    return {
        "lower": values.lower[player],
        "upper": values.upper[player],
        "midpoint": values.midpoint[player],
        "error": None if values.error is None else values.error[player],
        "observed_lower": min(by_round, default=None),
        "observed_upper": max(by_round, default=None),
        "round_values": by_round,
        "gain": None if gains is None else gains.sum(),
        "round_gains": [] if gains is None else gains.tolist(),
    }


def _left_out(values: Values) -> dict[str, Any]:
    zeros = np.zeros((len(values.by_round), 1))
    return _numbers(Values(np.zeros(1), np.zeros(1), zeros, zeros), 0)

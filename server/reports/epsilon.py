"""The privacy that a player has spent in a run."""

from collections.abc import Sequence

from ...common.privacy_loss import epsilon, rho_of
from ..ledger import RunRecord, UpdateRecord
from ..ledger.records import FIRST_FORMAT


def epsilon_spent(run: RunRecord, clients: Sequence[str]) -> float | None:
    """The greatest ε among these clients, or None if any update of theirs came without noise."""
    updates = [update for record in run.rounds for update in record.updates]
    theirs = [update for update in updates if update.client in clients]
    # Format 0001 kept nothing of a rejected update but its count.
    keeps_rejected = run.format != FIRST_FORMAT
    read = [u for u in theirs if u.status == "accepted" or (u.declared and keeps_rejected)]
    if not all(map(_has_noise, read)):
        return None
    private = {update.client for update in theirs if _has_noise(update)}
    by_client = ([update for update in theirs if update.client == name] for name in private)
    return max(map(_epsilon, by_client), default=None)


def _has_noise(update: UpdateRecord) -> bool:
    return "noise_multiplier" in (update.arrays or {})


def _epsilon(updates: Sequence[UpdateRecord]) -> float:
    """The client's own account also knows of updates that the ledger never got.

    Where there is none, a round without a declaration is taken to have had an update, which
    came late, with the noise of the nearest declaration.
    """
    spent = cost = delta = 0.0
    unheard = 0
    for update in updates:
        if update.arrays and _has_noise(update):
            cost = rho_of(float(update.arrays["noise_multiplier"]))
            own = float(update.arrays.get("rho", spent + (unheard + 1) * cost))
            spent, unheard, delta = max(own, spent + cost), 0, float(update.arrays["delta"])
        else:
            unheard += 1
    return epsilon(spent + unheard * cost, delta)

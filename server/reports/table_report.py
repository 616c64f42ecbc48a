"""The report on a bare table: as much as utilities alone can tell."""

import numpy as np

from ...common.errors import IntFedSVError
from ...valuation import interval_shapley, valued_rounds
from .conduct import Conduct
from .model import Report, RoundReport
from .sampling import sampled_estimate
from .settlement import settle, settlement_notes
from .table_conduct import conduct_in_table, starts_of
from .tables import IntervalTable, RoundTable
from .terms import Terms
from .values import Values, values_of

NO_START = (
    "The table has no (none) rows, so there is no initial utility to subtract: the shares include "
    "what the model knew at the start, and there are no gains."
)


def report_on_table(table: RoundTable | IntervalTable, terms: Terms) -> Report:
    has_start = isinstance(table, RoundTable) and not np.isnan(table.utilities[0, 0])
    if terms.shares == "gain" and not has_start:
        raise IntFedSVError("shares from gains need a table by round, with its (none) rows")
    estimate = None
    if isinstance(table, RoundTable):
        valued, fallback = _valued(table, terms.threshold)
        values = values_of(table.members, table.utilities[valued], terms.discount)
        estimate = None if values.error is None else sampled_estimate(table.members)
        rounds = [_round(table, index, index in valued) for index in range(len(table.rounds))]
    else:
        interval = interval_shapley(table.lower, table.upper, terms.discount)
        values = Values(interval.lower, interval.upper, np.empty((0, len(table.clients))), None)
        rounds, fallback = [], False
    initial = rounds[0].start if rounds else None
    conduct = {client: Conduct() for client in table.clients}
    if isinstance(table, RoundTable):
        conduct |= conduct_in_table(table)
    clients = settle(table.clients, values, conduct, initial, terms)
    unvalued = sum(line.end - (line.start or 0) for line in rounds if not line.valued)
    return Report(
        discount=terms.discount,
        threshold=terms.threshold if rounds else None,
        shares_from=terms.shares,
        budget=None if terms.budget_cents is None else terms.budget_cents / 100,
        estimate=estimate,
        valued_rounds=[line.number for line in rounds if line.valued],
        clients=clients,
        rounds=rounds,
        initial_utility=initial,
        unvalued_change=unvalued if has_start else None,
        notes=settlement_notes(clients, fallback=fallback) + ([] if has_start else [NO_START]),
    )


def _valued(table: RoundTable, threshold: float) -> tuple[list[int], bool]:
    valued = valued_rounds(table.utilities[:, -1] - starts_of(table), threshold)
    for index in valued.indices:
        if np.isnan(table.utilities[index, 1:]).any():
            raise IntFedSVError(
                f"round {table.rounds[index]} passes the threshold {threshold:g} but lacks its "
                f"coalitions: export the table with `intfedsv utilities --threshold {threshold:g}`"
            )
    return valued.indices, valued.fallback


def _round(table: RoundTable, index: int, valued: bool) -> RoundReport:
    start, end = table.utilities[index, [0, -1]].tolist()
    known = None if np.isnan(start) else start
    return RoundReport(number=table.rounds[index], start=known, end=end, valued=valued)

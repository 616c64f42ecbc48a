"""What docs/reports.md promises of a share, on games small enough to check by hand."""

import numpy as np
import pytest

from intfedsv.common.settings import Config
from intfedsv.server.flags.findings import Conduct
from intfedsv.server.game.player_values import value_table
from intfedsv.server.reports.client_reports import shared_fields
from intfedsv.server.reports.tables import RoundTable
from intfedsv.server.settlement.bases import Measured
from intfedsv.server.settlement.terms import Terms
from intfedsv.server.settlement.verdict import verdict_on_table
from intfedsv.valuation import all_coalitions

# Each row is a round's utilities: of nobody, north, south and both.
ALIKE = [[0.1, 0.3, 0.3, 0.5], [0.5, 0.7, 0.7, 0.9]]
STEADY = [[0.1, 0.35, 0.25, 0.5], [0.5, 0.75, 0.65, 0.9]]
ERRATIC = [[0.1, 0.46, 0.14, 0.5], [0.5, 0.64, 0.76, 0.9]]  # the same gains in all


def shared(rounds, basis, examples=(100, 100), south=None):
    table = RoundTable(("north", "south"), (1, 2), all_coalitions(2), np.array(rounds))
    valued = value_table(table, 0)
    measured = Measured(valued, valued.values(1.0), np.array(examples, dtype=float))
    conduct = {"north": Conduct(), "south": south or Conduct()}
    terms = Terms.of(Config(), shares=basis)
    return shared_fields(measured, conduct, verdict_on_table(table), terms, {})


@pytest.mark.parametrize(("examples", "share"), [(1, 0), (4, 1 / 4), (10, 1 / 2), (5000, 1 / 2)])
def test_the_same_gain_earns_less_only_from_under_ten_examples(examples, share):
    _, south = shared(ALIKE, "gain", (100, examples))["clients"]
    assert south.share == pytest.approx(share)
    assert bool(south.reasons) == (examples < 10)


def test_without_solo_models_four_times_the_examples_earn_twice_as_much():
    report = shared(ALIKE, "worth", (400, 100))
    assert report["basis_used"] == "best-round"
    assert [client.share for client in report["clients"]] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize("basis", ["worth", "midpoint", "examples"])
def test_noise_that_hides_all_training_is_not_paid_without_a_gain(basis):
    rounds = [[0.1, 0.6, 0.05, 0.5], [0.5, 0.7, 0.55, 0.72]]  # south does well only from 0.5
    assert shared(rounds, basis)["clients"][1].share > 0.1
    _, south = shared(rounds, basis, south=Conduct(hidden=True))["clients"]
    assert south.gain < 0 == south.share


@pytest.mark.parametrize("basis", ["midpoint", "gain"])
def test_rounds_that_disagree_tell_no_members_apart(basis):
    assert shared(STEADY, basis)["distinction"].startswith("Every member can be told apart")
    assert shared(ERRATIC, basis)["distinction"].startswith("No two members")


def test_members_whose_ranges_only_just_overlap_are_not_told_apart():
    report = shared([[0.1, 0.39, 0.21, 0.5], [0.5, 0.72, 0.68, 0.9]], "gain")
    north, south = report["clients"]
    assert south.share < north.share_lower < south.share_upper < north.share
    assert report["distinction"].startswith("No two members")

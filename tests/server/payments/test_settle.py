import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from federations import SABOTAGED, by_name
from intfedsv.common.errors import IntFedSVError
from intfedsv.server.ledger import Ledger
from intfedsv.server.payments.listing import list_settlements
from intfedsv.server.reports import load_report
from settling import command, payments, settle, statement, statement_path

ODD = "=east/1: <b>"


def amounts(number=1, column="amount"):
    return {name: Decimal(row[column]) for name, row in payments(number).items()}


def settlements():
    with Ledger("runs") as ledger:
        return list_settlements(ledger)


def test_it_pays_what_the_report_shows_and_records_it(out):
    shown = load_report(budget="10000.50").clients
    assert "10,000.50 EUR" in settle("--currency", "eur", budget="10,000.50")
    assert amounts() == {client.name: Decimal(f"{client.amount:.2f}") for client in shown}
    for client in shown:
        told = statement(client.name)
        assert (told["name"], told["amount"]) == (client.name, client.amount)
        for figure in ("share", "share_lower", "share_upper"):
            assert told[figure] == pytest.approx(getattr(client, figure))
    with closing(sqlite3.connect(out / "ledger.sqlite")) as ledger:
        rows = ledger.execute("SELECT client, amount, currency, runs FROM settlements").fetchall()
    assert rows == [(client.name, client.amount, "EUR", "run-2") for client in shown]
    assert "ok       settlements" in command("verify", "--no-evaluate")


@pytest.mark.parametrize(
    ("currency", "budget", "decimals"),
    [
        ("EUR", "0.01", 2),
        ("USD", "9999999999999.99", 2),
        ("JPY", "1000003", 0),
        ("KWD", "100.001", 3),
    ],
)
def test_amounts_sum_to_the_budget_in_the_smallest_unit(out, currency, budget, decimals):
    settle("--currency", currency, "--run", 1, "--run", 2, budget=budget)
    assert sum(amounts().values()) == Decimal(budget)
    assert {amount.as_tuple().exponent for amount in amounts().values()} == {-decimals}
    (recorded,) = settlements()
    assert sum(one.minor_units for one in recorded.payments) == Decimal(budget) * 10**decimals
    assert recorded.budget_text == f"{Decimal(budget):,} {currency}"


def test_runs_settled_together_add_their_earnings(out):
    first, second = (by_name(load_report(run=run)) for run in (1, 2))
    settle("--run", 2, "--run", "run-1", "--run", 1)
    north, west = statement("north"), statement("west")
    both = first["north"].earned + second["north"].earned
    assert north["share"] / west["share"] == pytest.approx(both / second["west"].earned)
    assert [len(told["contributions"]) for told in (north, west)] == [2, 1]
    assert north["share_lower"] <= north["share"] <= north["share_upper"]


def test_a_run_that_a_member_was_not_in_shrinks_its_range_just_as_its_share(out):
    settle("--run", 1, "--run", 2)
    told, shown = statement("west"), by_name(load_report(run=2))["west"]
    for end in ("share_lower", "share_upper"):
        assert told[end] / told["share"] == pytest.approx(getattr(shown, end) / shown.share)


def test_runs_under_different_metrics_are_not_added(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    brief = "federation.clients=2", "federation.rounds=1", "valuation.solo=false"
    for metric in ("accuracy", "loss"):
        site.run(*brief, "training.learning_rate=0.1", f"valuation.metric={metric}")
    with pytest.raises(IntFedSVError, match="in accuracy and in loss cannot be added"):
        settle("--run", 1, "--run", 2, "--shares", "gain")
    assert settlements() == []


def test_runs_under_a_loss_are_added_by_how_much_of_it_each_removed(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    reports = [site.run("valuation.metric=loss", from_run=earlier) for earlier in (None, "run-1")]
    settle("--run", 1, "--run", 2, "--shares", "worth")
    told = [statement(f"client-{number}")["contributions"] for number in (1, 2, 3)]
    first, second = (sum(parts[run]["earned"] for parts in told) for run in (0, 1))
    removed = [report.run.initial_score - report.run.final_score for report in reports]
    assert second / first == pytest.approx(removed[1] / removed[0])


def test_a_run_is_paid_once_and_a_correction_names_the_old_settlement(out):
    settle("--currency", "CHF")
    before = statement_path("north").read_bytes()
    shutil.rmtree(out / "settlement-1")
    with pytest.raises(IntFedSVError, match=r"run-2 is settled already.*--corrects 1"):
        settle("--run", 1, "--run", 2)
    with pytest.raises(IntFedSVError, match="needs a reason"):
        settle("--corrects", 1)
    settle("--corrects", 1, "--reason", "The grant was larger", budget="12000")
    assert statement_path("north").read_bytes() == before
    assert amounts(2, "replaces") == amounts(1)
    assert sum(amounts(2, "difference").values()) == 2000
    assert "The grant was larger" in statement_path("north", 2, "html").read_text()
    listed = [(one.id, one.corrects, one.corrected_by, one.currency) for one in settlements()]
    assert listed == [(1, None, 2, "CHF"), (2, 1, None, "CHF")]
    with pytest.raises(IntFedSVError, match="corrected by settlement 2"):
        settle("--corrects", 1, "--reason", "Again")


def test_a_correction_to_another_run_takes_back_what_it_no_longer_pays(out):
    settle()
    settle("--corrects", 1, "--reason", "The wrong quarter", "--run", 1)
    assert amounts(2, "difference")["west"] == -amounts(1)["west"] < 0
    settle("--run", 2)
    command("verify", "--no-evaluate")


def test_a_settlement_stands_whatever_a_later_rule_gives(out, monkeypatch):
    settle()
    before = settlements()
    for module in ("verify.audit", "verify.report_checks", "reports.files"):
        monkeypatch.setattr(f"intfedsv.server.{module}.RULE", "later")
    monkeypatch.setattr("intfedsv.server.settlement.shares.FEW_EXAMPLES", 1000)
    assert load_report().clients[0].share != pytest.approx(before[0].payments[0].share)
    assert "another release's rule" in command("verify", "--no-evaluate")
    assert settlements() == before


def test_a_withheld_share_goes_to_the_others_and_only_its_member_learns_why(out):
    settle("--run", 1, "--withhold", f"{ODD}: No consent: see the minutes")
    assert (amounts()[f"'{ODD}"], sum(amounts().values())) == (0, 10000)
    told = [
        p.stem for p in Path("runs/settlement-1/statements").iterdir() if "consent" in p.read_text()
    ]
    assert told == ["=east%2F1%3A %3Cb%3E"] * 2
    assert "<b>:" not in (page := statement_path(told[0], kind="html").read_text())
    assert "&lt;b&gt;" in page


def test_clearing_a_flag_raises_the_share_and_is_shown(out):
    flagged = by_name(load_report(run=1))["south"]
    settle("--run", 1, "--clear", "south: absent: Our own network was down")
    (part,) = statement("south")["contributions"]
    assert part["earned"] == pytest.approx(flagged.earned * 3 / 2)
    assert [(flag["flag"], flag["rounds"]) for flag in part["flags"]] == [("absent", [2])]
    assert "Our own network was down" in statement_path("south", kind="html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--budget", "0"], "is zero"),
        (["--budget", "10.50", "--currency", "JPY"], "no decimals in this currency"),
        (["--currency", "euro"], "no currency code"),
        (["--run", "9"], "has no run '9'"),
        (["--corrects", "3"], "no settlement 3"),
        (["--reason", "Why"], "goes with --corrects"),
        (["--withhold", "nobody: Why"], "starts with no member"),
        (["--withhold", "north"], "needs a reason"),
        (["--clear", "west: harmful: Why"], "no flag 'harmful'"),
        (["--clear", "copier: duplicate"], "needs a reason"),
        ([f"--withhold={name}: Why" for name in ("north", "south", "west", "copier")], "nobody"),
    ],
)
def test_a_refusal_names_its_cause_and_records_nothing(out, options, cause):
    with pytest.raises(IntFedSVError, match=cause):
        settle(*options)
    assert (settlements(), list(out.glob("settlement*"))) == ([], [])


def test_a_dry_run_records_nothing(out):
    assert "north" in settle("--dry-run")
    assert (settlements(), list(out.glob("settlement*"))) == ([], [])


def test_a_changed_ledger_is_not_settled(out):
    with closing(sqlite3.connect(out / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE clients SET examples = 9000 WHERE name = 'north'")
    with pytest.raises(IntFedSVError, match="was changed after it was stored"):
        settle("--shares", "examples")


def test_an_unfinished_run_and_one_that_cannot_tell_are_refused(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    site.write_task(
        SABOTAGED, "def sabotage(model, context): assert context.round < 2 or context.alone"
    )
    with pytest.raises(IntFedSVError):
        site.run()
    with pytest.raises(IntFedSVError, match="run-1 is unfinished"):
        settle()
    site.write_task("def validation_data(): return TensorDataset(*blobs('validation', 20))")
    assert (
        site.run("federation.rounds=3", "training.learning_rate=0.02").verdict.kind == "cannot_tell"
    )
    with pytest.raises(IntFedSVError, match=r"cannot tell.*--shares examples"):
        settle()
    settle("--shares", "examples")
    assert sum(amounts().values()) == 10000


def test_a_run_of_the_first_release_can_be_settled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[2] / "ledgers" / "0001" / "cheats", "runs")
    settle()
    assert (sum(amounts().values()), amounts()["client-4"]) == (10000, 0)
    command("verify", "--no-evaluate")

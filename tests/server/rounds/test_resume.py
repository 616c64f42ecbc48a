import sqlite3

import pytest

from federations import SABOTAGED, Site
from intfedsv.cli.launcher import run_in_process
from intfedsv.common.errors import IntFedSVError
from intfedsv.server.ledger import Ledger
from intfedsv.server.ledger.database import Database
from intfedsv.server.rounds import recorder
from intfedsv.server.rounds.recorder import Resume
from intfedsv.server.rounds.resuming import exclusive_ledger

FAILS_IN_ROUND_THREE = """
def sabotage(model, context):
    if context.round == 3 and context.client != "client-1" and not context.alone:
        raise OSError
"""


@pytest.fixture
def stopped(site):
    site.write_task(SABOTAGED, FAILS_IN_ROUND_THREE)
    with pytest.raises(IntFedSVError, match=r"Round 3 has . of the 2 answers.*client-2.*--resume"):
        site.run()
    site.write_task()
    return site


def test_a_run_below_its_quorum_stops_and_resumes_to_the_same_report(stopped):
    so_far = stopped.report()
    assert (len(so_far.rounds), so_far.run.finished, so_far.status) == (2, False, "exact so far")
    resumed = stopped.run(resume=Resume.LATEST)
    never_stopped = stopped.run()
    assert resumed.run.id == 1
    assert (resumed.clients, resumed.run.seal) == (never_stopped.clients, never_stopped.run.seal)


def test_valuation_resumes_too(site, monkeypatch):
    def crash(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(recorder, "value_stored_round", crash)
        with pytest.raises(MemoryError):
            site.run()
    assert site.report().pending_rounds
    assert site.run(resume=Resume.LATEST).run.seal == site.run().run.seal


@pytest.mark.parametrize(
    ("task", "settings", "difference"),
    [
        ("", ["training.learning_rate=0.5"], "training.learning_rate was 0.01 and is now 0.5"),
        ("", ["federation.clients=4"], "federation.clients was"),
        ("def model(): return nn.Linear(12, 4)", [], "the model's layers differ"),
        (
            "def validation_data(): return TensorDataset(*blobs('other', 400))",
            [],
            "the validation data differs",
        ),
        (
            """
            class Sequential(nn.Sequential):
                def forward(self, inputs):
                    return -super().forward(inputs)
            before = model
            def model(): return Sequential(*before())
            """,
            [],
            "computes another score",
        ),
    ],
)
def test_resuming_with_a_difference_is_refused_and_names_it(stopped, task, settings, difference):
    before = stopped.report()
    stopped.write_task(task)
    with pytest.raises(IntFedSVError, match=difference):
        stopped.run(*settings, resume=Resume.LATEST)
    assert stopped.report() == before


def test_how_long_to_wait_may_change_on_resuming(stopped):
    assert stopped.run("federation.deadline=77", resume=Resume.LATEST).run.finished


def test_after_a_finished_run_only_compose_starts_another(site):
    first = site.run(resume=Resume.LATEST)
    assert site.run(resume=Resume.LATEST) == first
    assert site.run(resume=Resume.UNFINISHED).run.id == 2


def test_a_second_server_is_refused(site):
    with exclusive_ledger(site.out), pytest.raises(IntFedSVError, match="another server"):
        site.run()


def test_a_full_disk_is_explained_and_the_run_resumes(site, tmp_path, monkeypatch):
    reference = Site(tmp_path / "roomy")
    whole = reference.run("federation.rounds=12")
    pages = (reference.out / "ledger.sqlite").stat().st_size // 4096
    connect = Database._connect

    def cramped(database) -> sqlite3.Connection:  # SQLite then fails just as on a full disk
        connection = connect(database)
        connection.execute(f"PRAGMA max_page_count = {pages * 3 // 4}")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(Database, "_connect", cramped)
        with pytest.raises(IntFedSVError, match="disk is full"):
            site.run("federation.rounds=12")
    assert 0 < len(site.report().rounds) < 12
    assert site.run("federation.rounds=12", resume=Resume.LATEST).clients == whole.clients


def test_pruning_keeps_the_reports_and_frees_the_space(site):
    site.write_task("def model(): return nn.Sequential(nn.Linear(12, 4000), nn.Linear(4000, 4))")
    report, other = site.run(), site.run("seed=1")
    size = (site.out / "ledger.sqlite").stat().st_size
    site.command("prune", "--run", 1, "--yes")
    assert (site.out / "ledger.sqlite").stat().st_size < 0.6 * size
    assert (site.report(run=1), site.report(run=2)) == (report, other)
    with Ledger(site.out) as ledger:
        assert ledger.tensors(2, ledger.run(2).latest_model)


def test_an_unfinished_run_is_not_pruned(stopped):
    assert "unfinished" in stopped.command("prune", "--yes", check=False).stderr
    assert stopped.run(resume=Resume.LATEST).run.finished


def test_a_start_without_resume_strands_no_run(stopped, caplog):
    fresh = stopped.run()
    assert "--resume --name run-1" in caplog.text
    federation = stopped.federation(resume=Resume.LATEST)
    run_in_process(federation)
    assert federation.run_name == "run-1"
    assert stopped.report(run=1).clients == fresh.clients


def test_resuming_by_name_takes_that_run_and_no_other(stopped):
    stopped.run("seed=1")
    with pytest.raises(IntFedSVError, match=r"no run named 'run-3'.*run-1"):
        stopped.run(resume=Resume.LATEST, name="run-3")
    with pytest.raises(IntFedSVError, match="cannot resume run-1: seed"):
        stopped.run("seed=1", resume=Resume.LATEST, name="run-1")
    stopped.run(resume=Resume.LATEST, name="run-1")
    assert stopped.report(run=1).run.finished


def test_a_new_run_starts_from_a_finished_ones_model_with_other_members(site):
    site.run()
    first = site.record()
    with pytest.raises(IntFedSVError, match="--from run-1"):
        site.run("federation.rounds=6", resume=Resume.LATEST)

    later = ('federation.clients=["client-1", "new"]', "federation.rounds=3", "federation.quorum=2")
    site.write_task(SABOTAGED, FAILS_IN_ROUND_THREE)
    with pytest.raises(IntFedSVError, match="Round 3"):
        site.run(*later, from_run="run-1", resume=Resume.UNFINISHED)
    with pytest.raises(IntFedSVError, match="run-2 is unfinished"):
        site.run(from_run="run-2")
    site.write_task()
    site.run(*later, from_run="run-1", resume=Resume.UNFINISHED)  # as compose starts it again
    second = site.record()
    assert (second.id, second.finished, second.header.parent) == (2, True, f"1:{first.head}")
    assert second.header.initial_model == first.latest_model
    assert "trained alone from the earlier run" in (site.out / "report.html").read_text()

    site.write_task("def model(): return nn.Linear(12, 4)")
    with pytest.raises(IntFedSVError, match="cannot start from run-2: its model differs"):
        site.run(from_run=2)


def test_the_next_run_may_freeze_other_layers_and_start_from_a_pruned_one(site):
    freezing = """
        whole = model
        def model():
            net = whole()
            net[{}].requires_grad_(False)
            return net
    """
    site.write_task(freezing.format(0))
    score = site.run().run.final_score
    with Ledger(site.out) as ledger:
        ledger.prune(1)
    site.write_task(freezing.format(3))
    report = site.run("seed=5", from_run="1")
    assert report.run.initial_score == score
    assert [len(record.accepted) for record in site.record().rounds] == [3] * 4


def test_a_strategy_from_the_config_resumes_to_the_same_bytes(site):
    settings = ("federation.strategy=fedadam", "federation.strategy_options.eta=0.05")
    site.write_task(SABOTAGED, FAILS_IN_ROUND_THREE)
    with pytest.raises(IntFedSVError, match="Round 3"):
        site.run(*settings)
    site.write_task()
    assert site.run(*settings, resume=Resume.LATEST).run.seal == site.run(*settings).run.seal
    assert all(record.end_score != record.full_score for record in site.record().rounds[:1])
    with pytest.raises(IntFedSVError, match="median has no 'eta'; it takes no options"):
        site.run(*settings, "federation.strategy=median")

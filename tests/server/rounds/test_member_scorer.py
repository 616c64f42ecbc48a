"""Scoring at the members, against a server that scores all their test data together."""

import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from deployment import Deployment
from federations import Site, by_name
from intfedsv.client.app import by_name as app_of
from intfedsv.client.local_client import LocalClient
from intfedsv.common.config import load_config
from intfedsv.common.errors import IntFedSVError
from intfedsv.common.scoring_messages import KEY, pack_row, read_sums_reply, sums_reply, unpack_rows
from intfedsv.server.game.game import Game
from intfedsv.server.ledger import Ledger
from intfedsv.server.verify.audit import Audit
from intfedsv.tasks.loading import load_task
from intfedsv.tasks.state import decode
from intfedsv.transport.grpc_grid import GrpcGrid
from intfedsv.transport.in_process import InProcessGrid
from intfedsv.transport.node import run_client
from intfedsv.transport.tls.certificates import client_directory, create_federation

NAMES = ["client-1", "client-2", "client-3"]
MEMBERS = "valuation.scored_by=members"
SHORT = ("federation.rounds=2", "valuation.threshold=0")

# The splits differ in size and in their classes, so that no mean of their scores is the pooled one.
SPLITS = """
    SIZES = {"client-1": 60, "client-2": 130, "client-3": 310}

    def test_data(client):
        inputs, labels = blobs(client + " test", SIZES[client])
        kept = labels == 2 if client == "client-1" else labels >= 0
        return TensorDataset(inputs[kept], labels[kept])

    def validation_data():
        return torch.utils.data.ConcatDataset([test_data(client) for client in SIZES])
"""
NO_SERVER_DATA = "del validation_data"


@pytest.fixture
def site(site):
    site.write_task(SPLITS, NO_SERVER_DATA)
    return site


@pytest.fixture
def pooled(tmp_path):
    """A site whose server has all the test data."""
    other = Site(tmp_path / "pooled")
    other.write_task(SPLITS)
    return other


def members_app(site, *settings, own=None, tamper=None, seen=None):
    """`own` has some clients' own settings. `tamper` may change a reply, and `seen` gets all."""
    own = own or {}
    configs = {n: load_config(None, site.settings(*settings, *own.get(n, ()))) for n in NAMES}
    clients = {n: LocalClient(n, load_task(config), config) for n, config in configs.items()}
    app = app_of(clients.__getitem__)

    def answer(message, context):
        name, reply = context.node_config["name"], app(message, context)
        if tamper and KEY in message.content:
            tamper(name, message, reply)
        if seen is not None:
            seen.append((name, message, reply))
        return reply

    return answer


def run(site, *settings, resume=False, **options):
    settings = (MEMBERS, *SHORT, *settings)
    grid = InProcessGrid(members_app(site, *settings, **options), NAMES)
    site.federation(*settings, resume=resume).serve(grid)
    return site.report()


@contextmanager
def over_grpc(federation, app, folder):
    """A grid, and how to start a client as a thread. They take turns at PyTorch's generator."""
    create_federation(folder, NAMES, ["127.0.0.1"])
    turn, limit = threading.Lock(), federation.reply_limit

    def in_turn(message, context):
        with turn:
            return app(message, context)

    def start(*names):
        for name in names:
            arguments = in_turn, f"127.0.0.1:{grid.port}", client_directory(folder, name)
            threading.Thread(target=run_client, args=arguments, daemon=True).start()

    with GrpcGrid("127.0.0.1:0", folder / "server", NAMES, reply_limit=limit) as grid:
        yield grid, start
        grid.finish()


def utilities(site):
    return Game(site.record()).table.utilities


def updates_in(message):
    return [key for key in message.content if key.startswith("update-")]


@pytest.mark.parametrize(
    ("metric", "tolerance"),
    [("accuracy", 1e-6), ("loss", 1e-6), ("f1", 1e-6), ("auroc", 1e-3), ("auprc", 1e-3)],
)
def test_over_grpc_the_utilities_are_those_of_the_pooled_splits(site, pooled, metric, tolerance):
    settings = (*SHORT, f"valuation.metric={metric}", "valuation.solo=false")
    pooled.run(*settings)
    federation = site.federation(MEMBERS, *settings)
    app = members_app(site, MEMBERS, *settings)
    with over_grpc(federation, app, site.folder / "certs") as (grid, start):
        start(*NAMES)
        federation.serve(grid)
    assert np.isfinite(utilities(site)).all()
    np.testing.assert_allclose(utilities(site), utilities(pooled), rtol=0, atol=tolerance)


class TestOneRun:
    @pytest.fixture(scope="class")
    @classmethod
    def finished(cls, tmp_path_factory):
        site, seen = Site(tmp_path_factory.mktemp("members")), []
        site.write_task(SPLITS, NO_SERVER_DATA)
        return site, run(site, seen=seen), seen

    def test_the_server_gets_a_sum_and_a_count_for_each_coalition(self, finished):
        scored = [(message, reply) for _, message, reply in finished[2] if KEY in message.content]
        assert len(scored) > 20
        for message, reply in scored:
            split, packed = read_sums_reply(reply.content)
            coalitions = len(message.content["coalitions"]["1"].numpy())
            assert np.shape(list(unpack_rows(packed, split.width))) == (coalitions, 2)
            assert [list(record) for record in reply.content.values()] == [["split"], ["rows"]]

    def test_a_member_gets_each_rounds_updates_once_and_without_names(self, finished):
        sent = [m for name, m, _ in finished[2] if name == "client-2" and updates_in(m)]
        assert len(sent) == 3  # two rounds, and the replay behind worth
        for message in sent:
            assert "client" not in repr([dict(message.content[KEY]), list(message.content)])

    def test_the_report_has_each_sites_scores_for_the_shared_model_and_its_own(self, finished):
        site, report, _ = finished
        config = load_config(None, site.settings())
        task, record = load_task(config), site.record()
        model = task.model().eval()
        for scorer in report.scorers:
            inputs, labels = task.test_data(scorer.name).tensors
            for digest, score in [
                (record.latest_model, scorer.shared),
                (record.solos[scorer.name].tensors, scorer.own),
            ]:
                with Ledger(site.out) as ledger:
                    model.load_state_dict(decode(ledger.tensors(record.id, digest)))
                right = (model(inputs).argmax(1) == labels).double().mean().item()
                assert (scorer.examples, score) == (len(labels), pytest.approx(right))
        assert [scorer.name for scorer in report.scorers] == NAMES

    def test_the_shares_without_a_scorer_are_those_of_a_run_that_it_did_not_score(
        self, finished, site
    ):
        site.write_task(SPLITS, NO_SERVER_DATA, "SIZES['client-3'] = 0")
        other = run(site)
        assert [scorer.name for scorer in other.scorers] == NAMES[:2]
        shares = {client.name: client.share for client in other.clients}
        assert finished[1].scorers[2].shares_without == pytest.approx(shares)
        assert finished[1].scorers[2].largest_move > 0

    def test_it_verifies_but_for_the_utilities(self, finished):
        with Ledger(finished[0].out) as ledger:
            checks = list(Audit(ledger, None).checks((), True, None, ()))
        assert not any(check.faults for check in checks)
        assert [check.name[:9] for check in checks if check.skipped] == ["utilities"]


def test_a_scorer_is_sent_no_trained_model_before_it_has_trained_alone(site):
    seen = []
    run(site, "federation.fraction=0.34", seen=seen)  # so two must score before they first train
    for client in NAMES:
        contents = [message.content for name, message, _ in seen if name == client]
        last = max(at for at, each in enumerate(contents) if each.get("config", {}).get("alone"))
        early = [content for content in contents[:last] if KEY in content]
        assert len({content["start"]["0.weight"].data for content in early}) == 1
        assert not any("update-0" in content for content in early)


def test_the_update_of_a_member_that_has_not_agreed_goes_to_nobody(site):
    seen = []
    report = run(site, own={"client-2": ["valuation.scored_by=server"]}, seen=seen)
    assert [scorer.name for scorer in report.scorers] == ["client-1", "client-3"]
    assert by_name(report)["client-2"].share == 0
    record = site.record()
    assert record.solos["client-2"].tensors is None
    assert all("has not agreed" in each.updates[1].reason for each in record.rounds)
    assert {len(updates_in(message)) for _, message, _ in seen} == {0, 2}
    assert not any(updates_in(message) for name, message, _ in seen if name == "client-2")


def test_a_member_with_privacy_noise_trains_without_scoring(site):
    report = run(site, own={"client-2": ["privacy.clip=1.0", "privacy.noise_multiplier=0.01"]})
    assert [scorer.name for scorer in report.scorers] == ["client-1", "client-3"]
    assert by_name(report)["client-2"].rounds_delivered == 2


def test_a_task_without_test_data_is_refused_before_training(site):
    site.write_task()
    with pytest.raises(IntFedSVError, match=r"no member can score.*no function test_data"):
        run(site)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({}, []),
        ({}, [b"not gzip"]),
        ({}, [pack_row([np.nan, 1])] * 6),
        ({}, [pack_row([1, -1])] * 6),
        ({}, [pack_row([1])]),
        ({"digest": "other data"}, [pack_row([1, 1])] * 6),
    ],
)
def test_a_faulty_table_is_never_stored_and_the_run_resumes(site, change, rows):
    def tamper(name, message, reply):
        if name == "client-2" and updates_in(message):
            split = read_sums_reply(reply.content)[0]
            reply.content = sums_reply(split.model_copy(update=change), rows)

    with pytest.raises(IntFedSVError, match="client-2 did not score"):
        run(site, "valuation.solo=false", tamper=tamper)
    assert (len(site.record().rounds), site.record().evaluations) == (1, ())
    assert run(site, "valuation.solo=false", resume=True).run.finished


def test_a_slow_scorer_stops_the_run_rather_than_being_left_out(site, pooled):
    settings = (MEMBERS, *SHORT, "valuation.solo=false")
    federation = site.federation(*settings, "federation.deadline=0.5", "federation.patience=0.5")
    grid = InProcessGrid(members_app(site, *settings), NAMES)
    push, slow = grid.push_messages, grid.get_node_ids()[0]

    def push_but_lose_the_updates_of_one(messages):
        ids = push(messages)
        lost = [m for m in messages if updates_in(m) and m.metadata.dst_node_id == slow]
        grid.withdraw(message.metadata.message_id for message in lost)
        return ids

    grid.push_messages = push_but_lose_the_updates_of_one
    with pytest.raises(IntFedSVError, match="Scoring has 2 of the 3 answers"):
        federation.serve(grid)
    assert site.record().evaluations == ()
    run(site, "valuation.solo=false", resume=True)
    pooled.run(*SHORT, "valuation.solo=false")
    np.testing.assert_allclose(utilities(site), utilities(pooled), rtol=0, atol=1e-6)


# In a process of its own, client-1 is killed as it scores the first round's updates.
FATAL = """
    import os, pathlib, signal, sys
    from intfedsv.client.site_scorer import SiteScorer
    usual = SiteScorer.answer

    def answer(self, request):
        return os.kill(os.getpid(), signal.SIGKILL) if request.updates else usual(self, request)

    if "--certs" in sys.argv:
        SiteScorer.answer = answer
"""


def test_a_member_that_is_killed_while_it_scores_loses_nothing(site, pooled):
    pooled.write_task(SPLITS, NO_SERVER_DATA)
    expected = run(pooled)
    site.write_task(SPLITS, NO_SERVER_DATA, FATAL)
    settings = (MEMBERS, *SHORT)
    federation, app = site.federation(*settings), members_app(site, *settings)
    with (
        Deployment(site.folder, NAMES, site.flags(*settings)) as deployed,
        over_grpc(federation, app, deployed.certificates) as (grid, start),
    ):
        deployed.address = f"127.0.0.1:{grid.port}"
        doomed = deployed.client("client-1")
        start(*NAMES[1:])
        threading.Thread(target=lambda: (doomed.wait(), start("client-1")), daemon=True).start()
        federation.serve(grid)
    assert doomed.returncode == -signal.SIGKILL
    report = site.report()
    assert [c.share for c in report.clients] == pytest.approx([c.share for c in expected.clients])
    assert [c.rounds_delivered for c in report.clients] == [2, 2, 2]
    np.testing.assert_allclose(utilities(site), utilities(pooled), rtol=0, atol=1e-6)


def test_members_are_sent_the_frozen_parameters_that_they_build_otherwise(site, pooled):
    frozen = """
        built = model
        def model():
            layers = built()
            layers[0].requires_grad_(False)
            if os.environ.get("ELSEWHERE"):
                layers[0].weight.neg_()
            return layers
    """
    site.write_task("import os", SPLITS, NO_SERVER_DATA, frozen)
    pooled.write_task("import os", SPLITS, frozen)
    pooled.run(*SHORT)
    federation = site.federation(MEMBERS, *SHORT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ELSEWHERE", "yes")
        federation.serve(InProcessGrid(members_app(site, MEMBERS, *SHORT), NAMES))
    np.testing.assert_allclose(utilities(site), utilities(pooled), rtol=0, atol=1e-6)

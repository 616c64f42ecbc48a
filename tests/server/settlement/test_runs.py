"""The share rule on real federations."""

from dataclasses import replace

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord

from federations import Site, by_name
from intfedsv.client.app import by_name as app_of
from intfedsv.client.app import clients_of
from intfedsv.common.config import load_config
from intfedsv.server.reports.run_report import report_on_run
from intfedsv.server.settlement.terms import Terms
from intfedsv.server.strategy import IntFedSV
from intfedsv.tasks.loading import load_task
from intfedsv.transport.in_process import InProcessGrid

BASES = ["worth", "midpoint", "gain", "examples"]
LEARNS = "training.batch_size=16", "training.learning_rate=0.05"
NETWORK = "def model(): return nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4))"
UNEVEN = """
def train_data(client):
    x, y = blobs(client, 1 if client == "token" else 300)
    held = {"token": y >= 0, "sole": y < 2}.get(client, y >= 2)
    return TensorDataset(x[held], y[held])
"""
PRETRAINED = """
def model():
    network = nn.Linear(12, 4)
    network.weight.data, network.bias.data = CENTRES / 2.25, -CENTRES.square().sum(1) / 4.5
    return network
"""


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("uneven"))
    site.write_task(NETWORK, UNEVEN)
    roster = "federation.clients=['token', 'sole', 'north', 'south']"
    site.run(roster, "federation.rounds=6", *LEARNS, trust_counts=True)
    return site


def shares(run, basis, **terms):
    return by_name(report_on_run(run, replace(Terms.of(run.config, shares=basis), **terms)))


def test_the_only_holder_of_two_classes_is_paid_and_a_token_member_is_not(uneven):
    report = uneven.report()
    clients = by_name(report)
    assert (report.basis_used, report.verdict.kind) == ("worth", "improved")
    assert clients["sole"].share > clients["north"].share
    assert clients["token"].share == 0
    assert "1 example " in clients["token"].reasons[0]
    assert not any(client.flags for client in report.clients)
    assert "token" in report.distinction


def test_worth_adds_up_to_the_progress_and_each_sees_its_own_model(uneven):
    report = uneven.report()
    progress = report.run.final_score - report.run.initial_score
    assert sum(client.worth for client in report.clients) == pytest.approx(progress)
    assert by_name(report)["sole"].alone == pytest.approx(0.45, abs=0.06)  # it knows two classes
    assert all(client.alone < report.run.final_score for client in report.clients)


@pytest.mark.parametrize("basis", BASES)
def test_the_steps_end_at_what_the_shares_are_proportional_to(uneven, basis):
    clients = uneven.report(shares=basis).clients
    total = sum(client.earned for client in clients)
    for client in clients:
        assert max(client.steps[-1].value, 0) == pytest.approx(client.share * total)
        assert client.share_lower <= client.share <= client.share_upper


def test_a_withheld_share_goes_to_the_others(uneven):
    before, after = (shares(uneven.record(), "worth", withheld=w) for w in ({}, {"north"}))
    assert (after["north"].share, after["north"].share_upper) == (0, 0)
    rest = 1 - before["north"].share
    assert after["south"].share == pytest.approx(before["south"].share / rest)


def test_a_cleared_flag_no_longer_costs_its_rounds(site):
    site.run(*LEARNS, "misbehaviour.client-2=zeros")
    assert shares(site.record(), "examples")["client-2"].share == 0
    cleared = shares(site.record(), "examples", cleared={("client-2", "no_update")})["client-2"]
    assert cleared.share > 0.2


@pytest.mark.parametrize("metric", ["accuracy", "f1", "auroc", "loss"])
def test_ranges_narrow_with_more_validation_examples(site, metric):
    widths = []
    for size in (40, 2000):
        site.write_task(f"def validation_data(): return TensorDataset(*blobs('v', {size}))")
        clients = site.run(*LEARNS, f"valuation.metric={metric}").clients
        widths.append(sum(client.share_upper - client.share_lower for client in clients))
    assert 0 < 1.5 * widths[1] < widths[0]


def test_a_run_that_spoils_a_good_model_pays_nobody(site):
    site.write_task(PRETRAINED, "def train_data(client): return TensorDataset(*blobs(client, 12))")
    site.run("training.learning_rate=1.0")
    for basis in BASES:
        report = site.report(shares=basis, budget=100)
        assert report.verdict.kind == "no_improvement"
        assert [(client.amount, bool(client.reasons)) for client in report.clients] == [
            (0, True)
        ] * 3


def test_a_model_that_only_learns_the_commonest_answer_pays_nobody(site):
    site.write_task("""
        def model():
            network = nn.Linear(12, 2)
            network.weight.data[:], network.bias.data = 0, torch.tensor([0.0, 0.1])
            return network

        def guesses(name):
            return TensorDataset(torch.zeros(200, 12), (blobs(name, 200)[1] == 0).long())
        train_data, validation_data = guesses, lambda: guesses("validation")
    """)
    report = site.run(*LEARNS)
    assert report.run.final_score > report.run.initial_score + 0.4
    assert "one constant answer" in report.verdict.sentence
    assert not any(client.share for client in report.clients)


def test_an_improvement_within_the_noise_cannot_be_told(site):
    site.write_task(PRETRAINED, "fitted = model", """
        def model():
            network = fitted()
            network.bias.data[0] += 0.7
            return network
    """)  # fmt: skip
    report = site.run("training.learning_rate=0.02")
    verdict = report.verdict
    assert report.distinction.startswith("No two members")
    assert verdict.kind == "cannot_tell"
    assert "--shares examples" in verdict.sentence


def test_a_missing_lower_is_better_is_named_and_nobody_is_blamed(site):
    site.write_task("def mistakes(outputs, targets): return (outputs.argmax(1) != targets).float()")
    report = site.run(*LEARNS, "valuation.metric=mistakes")
    assert "lower_is_better" in report.verdict.sentence
    assert not any(client.flags or client.share for client in report.clients)


def test_a_spare_node_that_never_delivers_costs_its_owner_nothing(site):
    site.write_task("""
        usual = train_data
        def train_data(client):
            return TensorDataset(*usual(client)[: 0 if client == "spare" else None])
    """)
    site.run("federation.clients=['a', 'b', 'c']", "federation.owners.acme=['a']", *LEARNS)
    without = site.record()
    roster = "federation.clients=['a', 'spare', 'b', 'c']", "federation.owners.acme=['a', 'spare']"
    site.run(*roster, *LEARNS)
    for basis in BASES:
        acme = shares(site.record(), basis)["acme"]
        assert acme.share == pytest.approx(shares(without, basis)["acme"].share)
        assert (acme.rounds_asked, acme.rounds_delivered) == (4, 4)


def test_withholding_a_solo_model_gains_nothing(site):
    honest = by_name(site.run(*LEARNS))["client-1"]
    site.write_task("""
        from intfedsv.client.training import train as usual
        from intfedsv.tasks.losses import cross_entropy

        def train(model, data, context):
            assert not (context.alone and context.client == "client-1")
            usual(model, data, context.settings, cross_entropy, context.device)
    """)
    withholder = by_name(site.run(*LEARNS))["client-1"]
    assert 0 < withholder.share < honest.share
    assert withholder.alone is None
    assert "no solo model" in withholder.note


def test_a_sample_of_coalitions_gives_the_same_worth_within_its_range(site):
    nine = "federation.clients=9", "federation.rounds=2", *LEARNS
    exact = site.run(*nine, "valuation.mode=exact")
    sampled = site.run(*nine, "valuation.mode=sampled", "valuation.coalitions=60")
    assert sampled.basis_used == "worth"
    for one, other in zip(exact.clients, sampled.clients, strict=True):
        assert other.share_lower < one.share < other.share_upper
        assert other.share == pytest.approx(one.share, abs=0.005)


def test_rounds_before_joining_count_as_missed(site):
    config = load_config(None, site.settings(*LEARNS))
    task, usual = load_task(config), app_of(clients_of(config))
    rounds_seen = set()

    def app(message, context):
        orders = message.content["config"]
        rounds_seen.update([] if orders.get("alone") else [orders["server-round"]])
        return usual(message, context)

    class Growing(InProcessGrid):
        def _connected(self):
            nodes = super()._connected().items()
            return {node: name for node, name in nodes if name != "late" or 3 in rounds_seen}

    model = task.seeded_model(0)
    strategy = IntFedSV(model, task.validation_data(), out=site.out, solo=True, fraction_evaluate=0)
    orders = {"seed": 0, "metric": "accuracy", "training": config.training.model_dump_json()}
    grid, arrays = Growing(app, ["a", "b", "late"]), ArrayRecord(model.state_dict())
    strategy.start(grid, arrays, 4, train_config=ConfigRecord(orders))
    for basis in BASES:
        late = by_name(site.report(shares=basis))["late"]
        assert late.rounds_delivered == 1
        assert late.steps[-1].value == pytest.approx(late.steps[0].value / 4)
        assert late.share < 0.15
        assert "before it joined" in " ".join(late.reasons)


def with_solo_score(run, member, score):
    arrays = {name: array.copy() for name, array in run.worth.arrays.items()}
    arrays["anchors"][1 + member] = arrays["resampled"][:, 1 + member] = score
    return replace(run, worth=replace(run.worth, arrays=arrays))


def test_a_stand_in_counts_for_no_more_than_the_weakest_solo_model(uneven):
    run = uneven.record()
    run = replace(run, solos={name: solo for name, solo in run.solos.items() if name != "north"})
    weakest = min(solo.score for solo in run.solos.values())
    capped = shares(with_solo_score(run, 2, 0.99), "worth")["north"]
    assert capped.share == pytest.approx(
        shares(with_solo_score(run, 2, weakest), "worth")["north"].share
    )


def test_one_ruined_solo_model_does_not_even_out_the_others_shares(site):
    site.write_task("""
        def train_data(client):
            return TensorDataset(*blobs(client, 20 if client == "client-2" else 400))
    """)
    site.run(*LEARNS, "valuation.metric=loss", trust_counts=True)
    clients = shares(with_solo_score(site.record(), 2, 100.0), "worth")
    assert clients["client-3"].share == 0
    assert clients["client-1"].share > 1.5 * clients["client-2"].share


def test_a_metric_that_has_no_number_for_a_constant_answer_still_gives_worth(site):
    site.write_task("""
        def precision(outputs, targets):
            chosen = outputs.argmax(1) == 1
            return int((targets[chosen] == 1).sum()) / int(chosen.sum())
    """)
    report = site.run(*LEARNS, "valuation.metric=precision")
    assert (report.run.finished, report.basis_used) == (True, "worth")


def with_guesses_apart(run, member, gap):
    """The blend expects `gap` more than the replay of every coalition that has this member."""
    arrays = run.worth.arrays
    lead, middle = gap / 2 * arrays["members"][:, member], arrays["blend"]
    guesses = {"blend": middle + lead, "replay": middle - lead}
    return replace(run, worth=replace(run.worth, arrays=arrays | guesses))


def width(run, member):
    client = shares(run, "worth")[member]
    return client.share_upper - client.share_lower


def test_a_range_widens_where_the_two_guesses_disagree(uneven):
    agreed, apart = (with_guesses_apart(uneven.record(), 2, gap) for gap in (0, 2))
    assert width(apart, "north") > 1.5 * width(agreed, "north")


def test_a_range_widens_while_the_last_rounds_still_move(uneven):
    run = uneven.record()
    *earlier, dip, last = run.rounds
    unsettled = replace(run, rounds=(*earlier, replace(dip, end_score=dip.end_score - 0.4), last))
    assert width(unsettled, "north") > 1.5 * width(run, "north")


def test_a_range_holds_the_shares_that_other_validation_sets_would_give(uneven):
    """Of 40, a 95% range misses over 6 once in 300 tries, and one standard deviation misses 13."""
    run, rng = with_guesses_apart(uneven.record(), 2, 0), np.random.default_rng(0)
    scores = run.worth.arrays["anchors"]
    others = scores + rng.normal(0, 0.15, (72, len(scores))) * (np.arange(len(scores)) == 2)
    resampled = {"resampled": others[:32]}
    run = replace(run, worth=replace(run.worth, arrays=run.worth.arrays | resampled))
    stated = shares(run, "worth")["sole"]
    found = [shares(with_solo_score(run, 1, row[2]), "worth")["sole"].share for row in others[32:]]
    assert sum(not stated.share_lower <= share <= stated.share_upper for share in found) <= 6

"""Cheats as a user would write them, in a task's own `train`."""

import pytest

from federations import by_name

CHEATING = """
from intfedsv.client.training import train as usual
from intfedsv.tasks.losses import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

received, steps = [], {{}}


def train(model, data, context):
    start = parameters_to_vector(model.parameters()).detach().clone()
    usual(model, data, context.settings, cross_entropy, context.device)
    step = steps[context.client, context.round] = parameters_to_vector(model.parameters()) - start
    if context.client == "client-4":
        received.append(start)
        noise = torch.randn_like(start)
        blur = noise * step.norm() / noise.norm()
        if context.round >= {first}:
            vector_to_parameters(({sent}).detach(), model.parameters())
"""
NETWORK = "def model(): return nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4))"
LINEAR = "def model(): return nn.Linear(12, 4)"
ROUNDS = 8


def cheat(site, sent, first=1, model=NETWORK, settings=("valuation.solo=false",)):
    """Only the flag `harmful` looks at solo models."""
    site.write_task(model, CHEATING.format(sent=sent, first=first))
    overrides = "federation.clients=4", f"federation.rounds={ROUNDS}", "training.batch_size=16"
    return by_name(site.run(*overrides, *settings))


def rounds_flagged(client, flag):
    return [number for found in client.evidence if found.flag == flag for number in found.rounds]


EITHER_MODEL = [
    ("no_update", 1, "start"),
    ("no_update", 5, "start"),
    ("no_update", 1, "0 * start"),
    ("noise", 1, "start + 1e-5 * noise"),
    ("noise", 1, "start + 0.05 * noise"),
    ("noise", 1, "start + 0.01 * (torch.rand_like(start) - 0.5)"),
    ("noise", 4, "start + blur"),
    ("replayed", 2, "start + steps['client-4', 1]"),
    ("replayed", 2, "start + 0.9**context.round * steps['client-4', 1]"),
    ("replayed", 5, "start + steps['client-4', 4]"),
    ("replayed", 2, "start + 0.5 * (start - received[-2])"),
    ("replayed", 2, "start + (start - received[-2]) + 0.003 * blur"),
    ("replayed", 2, "received[0]"),
    ("replayed", 4, "received[-3]"),
]
NETWORK_ONLY = [
    ("replayed", 2, "start + steps['client-4', 1] + 0.05 * blur"),
    ("replayed", 2, "start + (start - received[-2]) + 0.1 * blur"),
    ("replayed", 2, "received[0] + 0.05 * blur"),
]


@pytest.mark.parametrize(
    ("model", "flag", "first", "sent"),
    [pytest.param(NETWORK, *case, id=f"network {case}") for case in EITHER_MODEL + NETWORK_ONLY]
    + [pytest.param(LINEAR, *case, id=f"linear {case}") for case in EITHER_MODEL],
)
def test_an_update_that_no_training_made_is_flagged_and_not_paid(site, model, flag, first, sent):
    clients = cheat(site, sent, first, model)
    cheater = clients.pop("client-4")
    assert rounds_flagged(cheater, flag) == list(range(first, ROUNDS + 1))
    assert cheater.rounds_delivered == first - 1
    assert cheater.share <= 1.5 * (first - 1) / ROUNDS * max(c.share for c in clients.values())
    assert [client.flags for client in clients.values()] == [[], [], []]


@pytest.mark.parametrize("model", [NETWORK, LINEAR], ids=["network", "linear"])
@pytest.mark.parametrize("sent", ["start + 0.2 * noise", "0.1 * noise"])
def test_loud_noise_is_rejected_or_flagged_in_every_round(site, model, sent):
    cheater = cheat(site, sent, model=model)["client-4"]
    flagged = rounds_flagged(cheater, "invalid") + rounds_flagged(cheater, "noise")
    assert (sorted(flagged), cheater.share) == (list(range(1, ROUNDS + 1)), 0)


@pytest.mark.parametrize(
    ("model", "disguise"),
    [
        (NETWORK, "* 1"),
        (NETWORK, "* 0.7"),
        (NETWORK, "+ 0.1 * blur"),
        (LINEAR, "* 1.2"),
        (LINEAR, "+ 0.003 * blur"),
    ],
)
def test_a_disguised_copy_of_another_client_is_a_duplicate(site, model, disguise):
    clients = cheat(site, f"start + steps['client-3', context.round] {disguise}", model=model)
    assert [client.flags for client in clients.values()] == [[], [], ["duplicate"], ["duplicate"]]
    assert clients["client-3"].share == pytest.approx(clients["client-4"].share)
    assert "client-3's" in clients["client-4"].evidence[0].sentence


@pytest.mark.parametrize("model", [NETWORK, LINEAR], ids=["network", "linear"])
@pytest.mark.parametrize("metric", ["accuracy", "loss"])
@pytest.mark.parametrize(("first", "factor"), [(1, 1), (1, 3), (1, 6), (4, 6)])
def test_a_poisoner_is_harmful_even_if_it_stalls_the_model(site, model, metric, first, factor):
    sent = f"start - {factor} * step"
    clients = cheat(site, sent, first, model, [f"valuation.metric={metric}"])
    cheater = clients.pop("client-4")
    assert ("harmful" in cheater.flags, cheater.share) == (True, 0)
    assert [client.flags for client in clients.values()] == [[], [], []]


@pytest.mark.parametrize("solo", ["true", "false"])
def test_a_real_solo_model_does_not_excuse_poisoned_rounds(site, solo):
    sent = "start + (step if context.alone else -step)"
    clients = cheat(site, sent, settings=[f"valuation.solo={solo}"])
    assert (clients["client-4"].flags, clients["client-4"].share) == (["harmful"], 0)


def test_nor_does_it_excuse_poison_that_begins_late(site):
    cheater = cheat(site, "start + (1 if context.alone else -4) * step", 4, settings=[])["client-4"]
    assert (rounds_flagged(cheater, "harmful"), cheater.share) == ([4, 5, 6, 7, 8], 0)


@pytest.mark.parametrize("factor", [0.01, -0.03])
def test_token_updates_after_a_real_solo_model_earn_nothing(site, factor):
    clients = cheat(site, f"start + step * (1 if context.alone else {factor})", settings=())
    cheater = clients.pop("client-4")
    assert rounds_flagged(cheater, "token") == list(range(1, ROUNDS + 1))
    assert cheater.share == 0
    assert not any(client.flags for client in clients.values())


def test_steps_that_are_as_short_alone_are_no_token(site):
    assert not cheat(site, "start + 0.01 * step", settings=())["client-4"].flags

"""Simulated misbehaviour, and what each flag does to a share."""

import pytest
import torch
from torch import nn
from torch.utils.data import Dataset

from federations import Site
from intfedsv.client.misbehaviour import SimulatedCheat
from intfedsv.common.settings import Config
from intfedsv.tasks.batches import Collated, fetch
from intfedsv.tasks.task import Task

FIVE = "federation.clients=5", "federation.rounds=5", "training.batch_size=16"


def test_misbehaviour_is_the_same_over_grpc(site, tmp_path):
    kinds = "noise", "replay", "duplicate", "wrong-labels"
    settings = [f"misbehaviour.client-{n}={kind}" for n, kind in enumerate(kinds, start=2)]
    in_process = site.run(*FIVE, *settings)
    other = Site(tmp_path / "grpc")
    other.command("run", *site.flags(*FIVE, *settings))
    assert other.report().run.chain_head == in_process.run.chain_head


def test_a_replay_is_the_same_when_a_round_is_asked_for_again():
    script, model = (
        SimulatedCheat("client-1", Config(misbehaviour={"client-1": "replay"})),
        nn.Linear(1, 1),
    )
    sent = [
        script.state(model, {"bias": torch.tensor([bias])}, number, dict)["bias"].item()
        for number, bias in [(1, 1.0), (2, 3.0), (2, 3.0), (4, 4.0)]
    ]
    assert sent == [1, 5, 5, 5]


class Pairs(Dataset):
    def __init__(self, targets):
        self.targets = targets

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return torch.ones(2), self.targets[index]


@pytest.mark.parametrize(
    ("outputs", "targets", "allowed"),
    [
        (5, [0] * 40, {1, 2, 3, 4}),
        (2, [1, 1], {0}),
        (1, torch.tensor([0.0, 1.0]), {0, 1}),
        (3, torch.eye(3), {0, 1}),
        (1, torch.tensor([[1.0], [5.0]]), {1, 5}),
    ],
    ids=["classes that it lacks", "two classes", "one logit", "one-hot", "quantities"],
)
def test_every_label_is_wrong_and_possible(outputs, targets, allowed):
    task = Task(lambda: nn.Linear(2, outputs), Pairs, list)
    script = SimulatedCheat("client-1", Config(misbehaviour={"client-1": "wrong-labels"}))
    data = script.labelled(Pairs(targets), task)
    wrong = [data[index][1] for index in range(len(data))]
    assert not any(torch.equal(a, torch.as_tensor(b)) for a, b in zip(wrong, targets, strict=True))
    assert set(torch.stack(wrong).flatten().tolist()) == allowed


def test_wrong_labels_in_dicts_of_unequal_length_leave_ignored_ones_alone():
    def collate(examples):
        columns = ([torch.tensor(each[key]) for each in examples] for key in ("words", "labels"))
        return tuple(map(nn.utils.rnn.pad_sequence, columns, [True] * 2, [0, -100], strict=True))

    examples = [{"words": [1, 2, 3], "labels": [0, -100, 1]}, {"words": [4], "labels": [1]}]
    task = Task(lambda: nn.Embedding(5, 2), list, list)
    script = SimulatedCheat("client-1", Config(misbehaviour={"client-1": "wrong-labels"}))
    data = script.labelled(Collated(examples, collate), task)
    assert fetch(data, torch.arange(2))[1].tolist() == [[1, -100, 0], [0, -100, -100]]

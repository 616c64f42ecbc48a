"""Each built-in metric against its library, for each form that outputs and targets take."""

from itertools import permutations

import numpy as np
import pytest
import torch
import torchmetrics
from sklearn import metrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from torchmetrics.segmentation import DiceScore

from intfedsv.server.evaluation import Evaluator, evaluate_coalitions, resolve_metric

CPU = torch.device("cpu")
SIZE = 301  # no batch size divides it


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def evaluator(outputs, targets, metric, **options):
    data = TensorDataset(outputs, targets) if isinstance(targets, torch.Tensor) else None
    data = data or list(zip(outputs, targets, strict=True))
    return Evaluator(nn.Identity(), data, resolve_metric(metric, **options))


def scores(outputs, targets, names, **options):
    return {name: evaluator(outputs, targets, name, **options).score({}).score for name in names}


def agree(outputs, targets, expected, **options):
    expected = {name: float(value) for name, value in expected.items()}
    assert scores(outputs, targets, expected, **options) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("squash", [lambda x: x, torch.sigmoid])
def test_several_labels_an_example(squash):
    logits = noise(SIZE, 4)
    labels = (logits + noise(SIZE, 4, seed=1) > 0.5).long()
    expected = {
        "accuracy": 1 - metrics.hamming_loss(labels, logits > 0),
        "f1": metrics.f1_score(labels, logits > 0, average="macro"),
        "auroc": metrics.roc_auc_score(labels, logits),
        "auprc": metrics.average_precision_score(labels, logits),
        "loss": F.binary_cross_entropy_with_logits(logits, labels.float()),
    }
    agree(squash(logits), labels, expected)


@pytest.mark.parametrize(
    "squash", [lambda x: x, lambda x: x.softmax(1), lambda x: x.log_softmax(1)]
)
@pytest.mark.parametrize("classes", [2, 5])
def test_classes_with_some_examples_unlabelled(squash, classes):
    logits = noise(SIZE, classes)
    labels = (logits + noise(SIZE, classes, seed=1)).argmax(1)
    labels[::7] = -100
    known, chances = labels[labels >= 0], logits[labels >= 0].double().softmax(1)
    ranked = chances[:, 1] if classes == 2 else chances
    expected = {
        "accuracy": metrics.accuracy_score(known, chances.argmax(1)),
        "f1": metrics.f1_score(known, chances.argmax(1), average="macro"),
        "auroc": metrics.roc_auc_score(known, ranked, multi_class="ovr"),
        "auprc": metrics.average_precision_score(known, ranked),
        "loss": F.cross_entropy(logits, labels),
    }
    agree(squash(logits), labels, expected)


def test_f1_averages_over_the_same_classes_whatever_is_predicted():
    labels = torch.tensor([0, 0, 1, 1])
    stray = F.one_hot(torch.tensor([0, 2, 1, 1]), 3) * 4.0 - 1
    assert scores(stray, labels, ["f1"])["f1"] == pytest.approx((2 / 3 + 1) / 2)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("void", [-100, 255])
def test_a_class_for_each_pixel(last, void):
    logits = noise(SIZE, 3, 4, 5)
    masks = (logits + noise(SIZE, 3, 4, 5, seed=1)).argmax(1)
    masks[noise(SIZE, 4, 5, seed=2) > 0.5] = void
    masks[3] = void
    known, predicted = masks[masks != void], logits.argmax(1)[masks != void]
    expected = {
        "accuracy": metrics.accuracy_score(known, predicted),
        "f1": metrics.f1_score(known, predicted, average="macro"),
        "dice": metrics.f1_score(known, predicted, labels=[1, 2], average="macro"),
        "loss": F.cross_entropy(logits, masks, ignore_index=void),
    }

    def loss(outputs, targets):
        return F.cross_entropy(outputs.movedim(-1 if last else 1, 1), targets, ignore_index=void)

    outputs = logits.movedim(1, -1) if last else logits
    agree(outputs, masks, expected, loss=None if void == -100 else loss)


def test_dice_is_the_same_for_one_channel_and_for_two():
    logits = noise(SIZE, 1, 6, 6)
    masks = (logits + noise(SIZE, 1, 6, 6, seed=1) > 1).float()
    expected = {"dice": metrics.f1_score(masks.flatten(), logits.flatten() > 0)}
    agree(logits, masks, expected)
    agree(logits.sigmoid(), masks[:, 0].bool(), expected)
    agree(torch.cat([-logits, logits], 1), masks[:, 0].long(), expected)


@pytest.mark.parametrize(("steps", "words"), [(6, 6), (5, 1100)])
def test_perplexity_under_a_loss_that_shifts_and_pads_with_zero(steps, words):
    logits = noise(41, steps, words)
    tokens = torch.randint(words, (41, steps), generator=torch.Generator().manual_seed(0))
    tokens[::2, 3:] = 0

    def loss(outputs, targets):
        return F.cross_entropy(outputs[:, :-1].mT, targets[:, 1:], ignore_index=0)

    perplexity = torchmetrics.text.Perplexity(ignore_index=0)
    expected = perplexity(logits[:, :-1].double(), tokens[:, 1:])
    agree(logits, tokens, {"perplexity": expected.log(), "loss": expected.log()}, loss=loss)
    own = evaluator(logits, tokens, perplexity, loss=loss)
    assert own.score({}).score == pytest.approx(float(expected), rel=1e-5)
    assert not own.metric.higher_is_better
    if words > 1000:
        assert own.metric.row_bytes <= 16
        assert evaluator(logits, tokens, "loss", loss=loss).metric.row_bytes <= 16


def test_the_library_gives_perplexity_itself():
    model, data = nn.Linear(3, 4), TensorDataset(noise(9, 3), torch.arange(9) % 4)
    found = evaluate_coalitions(model, [model.state_dict()], [1], data, metric="perplexity")
    expected = F.cross_entropy(model(data.tensors[0]), data.tensors[1]).exp().item()
    assert found.tolist() == pytest.approx([expected] * 2, rel=1e-6)


@pytest.mark.parametrize(
    "form", [lambda t, e: (t, e), lambda t, e: {"event": e > 0, "time": t}, lambda t, e: [t, e]]
)
def test_the_c_index_counts_pairs_as_harrell_did(form):
    risks = noise(60).round(decimals=1)
    times, events = (3 - risks + noise(60, seed=1)).round().tolist(), (np.arange(60) % 3 > 0) * 1
    pairs = [
        (np.sign(risks[i].item() - risks[j].item()) + 1) / 2
        for i, j in permutations(range(60), 2)
        if events[i] and (times[i] < times[j] or (times[i] == times[j] and not events[j]))
    ]
    targets = list(map(form, times, events.tolist(), strict=True))
    agree(risks, targets, {"c-index": np.mean(pairs)})


def test_a_survival_model_may_predict_times_if_its_loss_says_so():
    times = noise(30).exp()
    targets = [(time, 1) for time in times]
    agree(times, targets, {"c-index": 1}, loss=lambda out, target: (out - target[0]).abs())


def test_a_torchmetric_takes_small_logits_for_logits():
    model, inputs = nn.Linear(1, 1), torch.tensor([[0.1], [0.2], [0.3], [0.9]])
    nn.init.ones_(model.weight), nn.init.zeros_(model.bias)
    data = TensorDataset(inputs, torch.tensor([1.0, 1, 1, 0]))
    metric = torchmetrics.classification.BinaryAccuracy()
    assert Evaluator(model, data, metric).score({}).score == 0.75


def test_a_torchmetric_keeps_its_state_and_not_large_outputs():
    class Dice(DiceScore):
        def update(self, outputs, masks):
            super().update(outputs.argmax(1), masks)

    logits = noise(11, 3, 32, 32)
    masks = (logits + noise(11, 3, 32, 32, seed=1)).argmax(1)
    for metric in (
        Dice(3, input_format="index"),
        torchmetrics.JaccardIndex("multiclass", num_classes=3),
    ):
        own = evaluator(logits, masks, metric)
        assert own.score({}).score == pytest.approx(float(metric(logits, masks)), abs=1e-6)
        assert own.metric.row_bytes < 100


FORMS = {
    "classes": (noise(40, 3), noise(40, 3, seed=1).argmax(1)),
    "one logit": (noise(40, 1), (noise(40, seed=1) > 0.5).long()),
    "a sigmoid": (noise(40).sigmoid(), (noise(40, seed=1) > 0.5).long()),
    "labels": (noise(40, 3), (noise(40, 3, seed=1) > 0.5).long()),
    "pixels": (
        noise(40, 3, 2, 4),
        noise(40, 4, 2, 4, seed=1).argmax(1).apply_([0, 1, 2, -100].__getitem__),
    ),
    "tokens": (noise(40, 5, 3), noise(40, 5, 3, seed=1).argmax(2)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["accuracy", "loss", "f1", "dice", "auroc"])
def test_subsets_sums_probabilities_and_constants_agree_with_the_score(form, name):
    outputs, targets = FORMS[form]
    metric = evaluator(outputs, targets, name).metric
    subset = scores(outputs[:30], targets[:30], [name])[name]
    assert metric.score_outputs(outputs[:30], targets[:30]) == pytest.approx(subset)
    whole = metric.score_outputs(outputs, targets)
    if name != "auroc":
        total = metric.sums(outputs[:1], targets[:1]) + metric.sums(outputs[1:], targets[1:])
        assert resolve_metric(name).from_sums(total) == pytest.approx(whole)
    chances = metric.probabilities(outputs)
    torch.testing.assert_close(chances.sum(-1), torch.ones(chances.shape[:-1]))
    again = metric.from_probabilities(chances)
    assert again.shape == outputs.shape
    assert metric.score_outputs(again, targets) == pytest.approx(whole, abs=1e-6)
    sign = 1 if metric.higher_is_better else -1
    constant = outputs[:1].expand_as(outputs) if outputs.ndim < 3 else outputs * 0
    if name != "f1":
        best = sign * metric.constant_score(targets)
        assert best >= sign * metric.score_outputs(constant, targets) - 1e-6


def test_the_best_constant_answers():
    labels = torch.tensor([0, 1, 1, 1])
    expected = {"accuracy": 0.75, "auroc": 0.5, "auprc": 0.75, "mse": 3 / 16, "dice": 6 / 7}
    for name, score in expected.items():
        metric = evaluator(noise(4), labels, name).metric
        assert metric.constant_score(labels) == pytest.approx(score)

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from intfedsv.server.evaluation import Evaluator, resolve_metric

generator = torch.Generator().manual_seed(0)
LOGITS = torch.randn(300, 3, generator=generator)
LABELS = (LOGITS + torch.randn(300, 3, generator=generator)).argmax(1)


def evaluator(outputs, targets, metric):
    return Evaluator(nn.Identity(), TensorDataset(outputs, targets), metric)


def score(outputs, targets, metric):
    return evaluator(outputs, targets, metric).score({}).score


@pytest.mark.parametrize("targets", [LABELS, LABELS[:, None].int(), F.one_hot(LABELS).float()])
def test_several_classes(targets):
    predicted, chances = LOGITS.argmax(1), LOGITS.double().softmax(1)
    expected = {
        "accuracy": metrics.accuracy_score(LABELS, predicted),
        "macro_f1": metrics.f1_score(LABELS, predicted, average="macro"),
        "AUROC": metrics.roc_auc_score(LABELS, chances, multi_class="ovr"),
    }
    assert {name: score(LOGITS, targets, name) for name in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(evaluator(LOGITS, targets, "accuracy").classes, LABELS)


@pytest.mark.parametrize("outputs", [LOGITS[:, 0], LOGITS[:, :1]])
@pytest.mark.parametrize("form", [torch.Tensor.long, torch.Tensor.float, lambda t: t[:, None]])
def test_a_single_logit(outputs, form):
    labels, logits = LABELS == 0, LOGITS[:, 0]
    expected = {
        "accuracy": metrics.accuracy_score(labels, logits > 0),
        "f1": metrics.f1_score(labels, logits > 0, average="macro"),
        "auroc": metrics.roc_auc_score(labels, logits),
    }
    assert {name: score(outputs, form(labels), name) for name in expected} == pytest.approx(
        expected
    )


def test_regression():
    outputs, targets = LOGITS[:, :1], LOGITS[:, 1]
    expected = metrics.mean_squared_error(targets, outputs)
    for name in ("mean_squared_error", "loss"):
        assert score(outputs, targets, name) == pytest.approx(expected)
        assert evaluator(outputs, targets, name).classes is None
    assert not resolve_metric("mse").higher_is_better


@pytest.mark.parametrize("metric", ["accuracy", "f1", "auroc"])
def test_metrics_of_classes_refuse_real_targets(metric):
    with pytest.raises(ValueError, match="use loss or mse"):
        score(LOGITS[:, :1], LOGITS[:, 1], metric)


def test_a_tasks_own_loss_may_be_a_mean_or_one_value_an_example():
    weighted = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 5.0, 9.0]))
    mean = evaluator(LOGITS, LABELS, resolve_metric("loss", loss=weighted)).score({})
    assert (mean.score, mean.per_example) == (pytest.approx(weighted(LOGITS, LABELS).item()), None)
    each = nn.CrossEntropyLoss(reduction="none")
    result = evaluator(LOGITS, LABELS, resolve_metric("loss", loss=each)).score({})
    np.testing.assert_allclose(result.per_example, each(LOGITS, LABELS))


def test_a_function_sees_the_whole_validation_set_in_order():
    def median_lead(outputs, targets):
        return float((outputs[:, 0] * targets.cumsum(0)).median())

    metric = resolve_metric(median_lead, higher_is_better=False)
    assert (metric.name, metric.higher_is_better) == ("median_lead", False)
    assert score(LOGITS, LABELS, metric) == median_lead(LOGITS, LABELS)
    assert not evaluator(LOGITS, LABELS, metric).metric.of_predicted_class


def test_small_logits_are_told_from_probabilities():
    data = TensorDataset(LOGITS / 100, (LABELS == 0).long())
    for last, form in ((nn.Identity(), "logits"), (nn.Sigmoid(), "probabilities")):
        model = nn.Sequential(nn.Linear(3, 1), last)
        nn.init.constant_(model[0].bias, 0.4)
        assert Evaluator(model, data, "accuracy").metric.meaning.form == form
        assert model[0].bias.item() == pytest.approx(0.4)

"""Every kind of model gets the plain loop's scores, and the common kinds get them by graph."""

import logging

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

from intfedsv.server.evaluation import evaluate_coalitions
from intfedsv.tasks.builtin.densenet import Bottleneck
from intfedsv.tasks.builtin.lenet import lenet5
from intfedsv.tasks.builtin.transformer import TextClassifier
from plain_loop import nudged, plain_losses

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
EXAMPLES = 70


class Custom(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def images(channels=3, height=12, width=10):
    return lambda: torch.randn(EXAMPLES, channels, height, width)


def rows(*shape):
    return lambda: torch.randn(EXAMPLES, *shape)


def tokens():
    lengths = torch.randint(1, 30, (EXAMPLES, 1))
    return torch.randint(1, 50, (EXAMPLES, 40)) * (torch.arange(40) < lengths)


def headed(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


def functional_cnn():
    def forward(m, x):
        x = F.relu(F.max_pool2d(m.a(x), 2))
        x = F.dropout(torch.tanh(F.avg_pool2d(m.b(x), 2)), 0.5, m.training)
        return F.log_softmax(m.c(x.view(x.size(0), -1)), dim=1)

    return Custom(forward, a=nn.Conv2d(3, 5, 3), b=nn.Conv2d(5, 7, 2), c=nn.LazyLinear(3))


def residual():
    def forward(m, x):
        x = m.stem(x)
        out = m.block(x)
        out += m.shortcut(x)
        out = out.relu_()
        return m.head(F.silu(out + m.last(out)).mean((2, 3)))

    block = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1), nn.BatchNorm2d(8))
    parts = {"shortcut": nn.Conv2d(4, 8, 1, 2), "last": nn.Conv2d(8, 8, 3, padding="same")}
    return Custom(forward, stem=nn.Conv2d(3, 4, 3), block=block, head=nn.Linear(8, 3), **parts)


def activations():
    kinds = [nn.GELU(), nn.GELU("tanh"), nn.LeakyReLU(0.2), nn.ReLU6(), nn.Hardswish(), nn.ELU()]
    convolutions = [layer for kind in [*kinds, nn.Tanh()] for layer in (nn.Conv2d(3, 3, 1), kind)]
    return headed(*convolutions, nn.Flatten(), nn.LazyLinear(9), nn.Sigmoid(), nn.PReLU())


def frozen_stem():
    model = headed(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3))
    torch.manual_seed(5)
    for layer in (model[0], model[3]):
        layer.reset_parameters()
        layer.requires_grad_(False)
    return model


def tied():
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 3))
    model[2].weight = model[0].weight
    return model


def encoder(forward):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return Custom(forward, words=nn.Embedding(50, 8), layer=layer, head=nn.Linear(8, 3))


def masked_mean(m, x):
    words = (x != 0)[..., None]
    return m.head((m.layer(m.words(x), src_key_padding_mask=x == 0) * words).sum(1) / words.sum(1))


def sharp_attention(m, x):
    heads = m.a(x).view(len(x), 2, 4, 3)
    return F.scaled_dot_product_attention(heads, heads, heads, scale=60.0).mean((1, 2))


def recurrent(kind):
    def forward(m, x):
        return m.head(m.rnn(m.words(x))[0][:, -1])

    rnn = kind(5, 6, batch_first=True)
    return Custom(forward, words=nn.Embedding(50, 5), rnn=rnn, head=nn.Linear(6, 3))


def linear(forward):
    return lambda: Custom(forward, a=nn.Linear(6, 3), b=nn.Linear(6, 3))


def writes_through_a_view(m, x):
    out = m.a(x)
    out[:, 0] = m.b(x)[:, 1]
    return out


def with_closure():
    model = Custom(lambda m, x: m.indirect(x), a=nn.Linear(6, 3))
    model.indirect = lambda x: model.a(x)
    return model


BY_GRAPH = {
    "lenet": (lenet5, images(1, 28, 28)),
    "functional": (functional_cnn, images()),
    "residual": (residual, images()),
    "dense": (lambda: headed(nn.Conv2d(3, 6, 3), Bottleneck(6), Bottleneck(18)), images()),
    "activations": (activations, images()),
    "groups": (
        lambda: headed(nn.Conv2d(4, 8, 3, groups=2), nn.Conv2d(8, 8, 3, dilation=2, groups=8)),
        images(4),
    ),
    "tiny-images": (
        lambda: headed(
            nn.Conv2d(3, 4, (3, 5), padding=(1, 2), bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.Conv2d(4, 5, 3, stride=(1, 2), padding=2, dilation=(2, 1)),
            nn.Conv2d(5, 6, 3, 3, 1),
            nn.Conv2d(6, 6, 3, padding=1),
        ),
        images(3, 2, 3),
    ),
    "odd-pools": (
        lambda: headed(
            nn.Conv2d(1, 2, (3, 2), padding=(2, 1)),
            nn.MaxPool2d(3, 2),
            nn.MaxPool2d(2, padding=1, ceil_mode=True),
            nn.AdaptiveAvgPool2d(2),
        ),
        images(1, 13, 11),
    ),
    "other-layers": (
        lambda: headed(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 2, 2)),
        images(),
    ),
    "sequence": (
        lambda: headed(nn.Conv1d(3, 4, 3, 2, 1), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)),
        rows(3, 16),
    ),
    "mlp": (
        lambda: headed(nn.Flatten(), nn.Linear(360, 200), nn.BatchNorm1d(200), nn.ReLU()),
        images(),
    ),
    "norm-first": (lambda: headed(nn.BatchNorm1d(6, affine=False), nn.LayerNorm(6)), rows(6)),
    "frozen": (frozen_stem, images()),
    "tied": (tied, rows(6)),
    "writes-input": (linear(lambda m, x: m.a(x.mul_(2)) * torch.tensor(0.5) + 1), rows(6)),
    "text": (lambda: TextClassifier(nn.Embedding(50, 10), 3), tokens),
    "masked-encoder": (lambda: encoder(masked_mean), tokens),
    "reads-padding": (lambda: encoder(lambda m, x: m.head(m.layer(m.words(x)).mean(1))), tokens),
    "sharp-attention": (lambda: Custom(sharp_attention, a=nn.Linear(6, 24)), rows(6)),
    "lstm": (lambda: recurrent(nn.LSTM), tokens),
    "gru": (lambda: recurrent(nn.GRU), tokens),
}
ANY_WAY = {
    "view-write": (linear(writes_through_a_view), rows(6)),
    "numpy": (linear(lambda m, x: m.a(torch.from_numpy(x.cpu().numpy() * 2).to(x))), rows(6)),
    "branches-on-weights": (linear(lambda m, x: (m.a if m.a.bias[0] > 0 else m.b)(x)), rows(6)),
    "branches-on-rows": (
        linear(lambda m, x: torch.stack([(m.a if row[0] > 2 else m.b)(row) for row in x])),
        rows(6),
    ),
    "closure": (with_closure, rows(6)),
    "weight-norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(6, 3)), rows(6)),
    "float64": (lambda: tied().double(), lambda: rows(6)().double()),
}


def check(build, make_inputs, clients=3, device="cpu"):
    torch.manual_seed(0)
    data = TensorDataset(make_inputs(), torch.randint(3, (EXAMPLES,)))
    model = build()
    with torch.no_grad():
        model(data.tensors[0][:4].clone())  # lazy layers take their sizes
    frozen = {name for name, tensor in model.named_parameters() if not tensor.requires_grad}
    states = [{k: v for k, v in s.items() if k not in frozen} for s in nudged(model, clients)]
    start = {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}
    weights = [3, 1, 2, 5][:clients]
    scores = evaluate_coalitions(model, states, weights, data, metric="loss", device=device)
    expected = plain_losses(build, start, states, weights, data)
    assert len(set(expected)) == 2**clients
    np.testing.assert_allclose(scores, expected, rtol=2e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", BY_GRAPH)
def test_common_models_are_rewritten_and_agree_with_the_plain_loop(name, device, caplog):
    with caplog.at_level(logging.DEBUG, "intfedsv.server.evaluation"):
        check(*BY_GRAPH[name], clients=4 if name == "mlp" else 3, device=device)
    assert not caplog.messages


@pytest.mark.parametrize("name", ["lenet", "residual", "dense", "activations", "mlp", "sequence"])
def test_the_kernels_for_other_devices_agree_too(name, caplog, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    with caplog.at_level(logging.DEBUG, "intfedsv.server.evaluation"):
        check(*BY_GRAPH[name])
    assert not caplog.messages


@pytest.mark.parametrize(("lanes", "large"), [(16, 0), (8, np.inf)])
@pytest.mark.parametrize("name", ["lenet", "activations", "mlp", "tiny-images"])
def test_the_kernels_for_other_vector_widths_agree_too(name, lanes, large, caplog, monkeypatch):
    monkeypatch.setattr("intfedsv.server.evaluation.stacked.convolutions.LANES", lanes)
    monkeypatch.setattr("intfedsv.server.evaluation.stacked.layers.LARGE_PRODUCT", large)
    with caplog.at_level(logging.DEBUG, "intfedsv.server.evaluation"):
        check(*BY_GRAPH[name])
    assert not caplog.messages


@pytest.mark.parametrize("name", ANY_WAY)
def test_any_other_model_agrees_with_the_plain_loop(name):
    check(*ANY_WAY[name])


def test_a_model_that_cannot_be_traced_is_logged_with_the_reason(caplog):
    with caplog.at_level(logging.INFO):
        check(*ANY_WAY["view-write"])
    assert "changes a tensor through a view" in caplog.text


def test_a_rewrite_that_disagrees_is_not_used(caplog, monkeypatch):
    monkeypatch.setattr(
        "intfedsv.server.evaluation.stacked.operators.max_pool", lambda x, *_: x[..., ::2, ::2]
    )
    with caplog.at_level(logging.INFO):
        check(*BY_GRAPH["lenet"])
    assert "other outputs" in caplog.text


@pytest.mark.parametrize("pack", [lambda a, b: {"a": a, "b": b}, lambda a, b: (a, b)])
def test_inputs_may_be_dicts_or_tuples(pack):
    class Pair(nn.Bilinear):
        def __init__(self):
            super().__init__(4, 2, 3)

        def forward(self, a, b):
            return {"logits": super().forward(a, b)}

    torch.manual_seed(0)
    data = [(pack(torch.randn(4), torch.randn(2)), index % 3) for index in range(20)]
    model = Pair()
    states = nudged(model, 2)
    np.testing.assert_allclose(
        evaluate_coalitions(model, states, [1, 2], data, metric="loss"),
        plain_losses(Pair, model.state_dict(), states, [1, 2], data),
        rtol=1e-5,
    )

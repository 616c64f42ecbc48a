"""IntFedSV in a user's Flower app, on Flower's own in-memory grid, with NumPy for a framework."""

import random

import numpy as np
import pytest
import torch
from simulation import Simulation

from intfedsv.common.config import load_config
from intfedsv.common.errors import IntFedSVError
from intfedsv.server.ledger import Ledger
from intfedsv.server.reports import load_report
from intfedsv.server.strategy import IntFedSV

# isort: split
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

QUIET = {"fraction_evaluate": 0.0}
TRUTH = np.random.default_rng(0).normal(size=6)


def examples(seed, count):
    inputs = np.random.default_rng(seed).normal(size=(count, 6))
    return inputs, inputs @ TRUTH + 0.5


def initial():
    """Neither the ledger's order, which is by size of type and then name, nor one type."""
    values = {"weight": np.zeros(6, np.float32), "bias": np.zeros(1)}
    return ArrayRecord({key: Array(value) for key, value in values.items()})


def fit(arrays):
    weight, bias = arrays.to_numpy_ndarrays()  # by position
    inputs, targets = examples(99, 50)
    return 1 - np.mean((inputs @ weight + bias - targets) ** 2) / np.mean(targets**2)


class Clients:
    def __init__(self, stop_at=None):
        self.stop_at = stop_at
        self.seen = []

    def __call__(self, message, context):
        place, config = context.node_config["partition-id"], message.content["config"]
        kind = "alone" if config.get("alone") else message.metadata.message_type
        self.seen.append((place, kind, config["server-round"]))
        if (kind, config["server-round"]) == ("train", self.stop_at):
            raise OSError
        inputs, targets = examples(place, 10 + 5 * place)
        content = {"metrics": MetricRecord({"num-examples": len(targets), "train_loss": 1.0})}
        if kind != "evaluate":
            weight, bias = first = message.content["arrays"].to_numpy_ndarrays()
            for _ in range(2):
                error, rate = inputs @ weight + bias - targets, config["lr"]
                pull = config.get("proximal-mu", 0) * (weight - first[0])
                weight = weight - rate * (inputs.T @ error / len(error) + pull)
                bias = bias - rate * error.mean()
            trained = {"weight": Array(weight.astype(np.float32)), "bias": Array(bias)}
            content["arrays"] = ArrayRecord(trained)
        return Message(RecordDict(content), reply_to=message)


def start(strategy, grid=None, rounds=3):
    random.seed(0)
    config = ConfigRecord({"lr": 0.1})
    return strategy.start(grid or Simulation(Clients(), 5), initial(), rounds, train_config=config)


def assert_same(result, expected):
    assert list(result.arrays) == list(expected.arrays)
    for key, array in expected.arrays.items():
        np.testing.assert_allclose(result.arrays[key].numpy(), array.numpy(), rtol=0, atol=1e-6)


class Decaying(flower.FedAvg):
    """As in Flower's tutorial, it alters the config for good. It also shrinks the mean."""

    def configure_train(self, server_round, arrays, config, grid):
        config["lr"] *= 0.8
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return ArrayRecord({key: Array(0.9 * a.numpy()) for key, a in arrays.items()}), metrics


STRATEGIES = {
    "FedAvg": lambda: flower.FedAvg(**QUIET),
    "FedProx": lambda: flower.FedProx(proximal_mu=2.0, **QUIET),
    "FedAvgM": lambda: flower.FedAvgM(server_momentum=0.5, **QUIET),
    "FedAdam": lambda: flower.FedAdam(**QUIET),
    "FedYogi": lambda: flower.FedYogi(**QUIET),
    "FedMedian": lambda: flower.FedMedian(**QUIET),
    "FedTrimmedAvg": lambda: flower.FedTrimmedAvg(min_available_nodes=5, **QUIET),
    "subclass": lambda: Decaying(**QUIET),
    "sampling": lambda: flower.FedAdam(fraction_train=0.6, fraction_evaluate=0.4),
    "clipping": lambda: flower.DifferentialPrivacyServerSideFixedClipping(
        flower.FedAvg(**QUIET), noise_multiplier=0, clipping_norm=0.2, num_sampled_clients=5
    ),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_gives_the_model_that_it_gives_without_us(name, tmp_path):
    grid = Simulation(Clients(), 5)
    expected = start(STRATEGIES[name](), grid)
    result = start(IntFedSV(score=fit, strategy=STRATEGIES[name](), solo=True, out=tmp_path), grid)
    assert_same(result, expected)
    assert result.train_metrics_clientapp.keys() == expected.train_metrics_clientapp.keys()
    assert result.evaluate_metrics_clientapp.keys() == expected.evaluate_metrics_clientapp.keys()
    report = load_report(tmp_path)
    assert report.run.final_score == pytest.approx(fit(expected.arrays), abs=1e-6)
    assert (report.basis_used, sum(c.share for c in report.clients)) == ("worth", pytest.approx(1))
    account = sum(c.gain for c in report.clients) + report.unvalued_change + report.rule.added
    assert account == pytest.approx(report.run.final_score - report.run.initial_score)


@pytest.mark.parametrize("name", ["FedAvgM", "FedAdam", "subclass", "sampling", None])
def test_a_resumed_run_gives_the_same_arrays_in_the_same_order(name, tmp_path):
    def ours(**options):
        own = {"strategy": STRATEGIES[name]()} if name else QUIET
        return IntFedSV(score=fit, out=tmp_path, **own, **options)

    clients = Clients(stop_at=3)
    grid = Simulation(clients, 5)
    with pytest.raises(IntFedSVError, match="Round 3"):
        start(ours(), grid, rounds=4)
    clients.stop_at = None
    assert_same(start(ours(resume=True), grid, rounds=4), start(ours(), grid, rounds=4))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (flower.FedAdam(**QUIET), flower.FedAdam(eta=0.5, **QUIET), "makes another model"),
        (flower.QFedAvg(0.1, **QUIET), flower.QFedAvg(0.1, **QUIET), "fails.*train_loss"),
    ],
)
def test_a_strategy_that_cannot_be_brought_back_is_refused(first, second, reason, tmp_path):
    grid = Simulation(Clients(stop_at=3), 3)
    with pytest.raises(IntFedSVError, match="Round 3"):
        start(IntFedSV(score=fit, strategy=first, out=tmp_path), grid)
    with pytest.raises(IntFedSVError, match=f"cannot resume run-1.*{reason}"):
        start(IntFedSV(score=fit, strategy=second, out=tmp_path, resume=True), grid)


def test_a_second_base_class_aggregates(tmp_path):
    class Adam(IntFedSV, flower.FedAdam):
        pass

    result = start(Adam(score=fit, solo=True, out=tmp_path, eta=0.2, **QUIET))
    assert_same(result, start(flower.FedAdam(eta=0.2, **QUIET)))


def test_a_subclass_may_read_the_replies_and_gets_the_arrays(tmp_path):
    seen = []

    class Curious(IntFedSV):
        def aggregate_train(self, server_round, replies):
            counts = [reply.content["metrics"]["num-examples"] for reply in replies]
            arrays, metrics = super().aggregate_train(server_round, replies)
            seen.append((sum(counts), list(arrays)))
            return arrays, metrics

    assert_same(start(Curious(score=fit, out=tmp_path, **QUIET)), start(flower.FedAvg(**QUIET)))
    assert seen == [(100, ["weight", "bias"])] * 3


@pytest.mark.parametrize(("fraction", "asked"), [(0.1, 2), (0.7, 3)])
def test_it_samples_as_many_as_fedavg(fraction, asked, tmp_path):
    clients = Clients()
    start(
        IntFedSV(score=fit, out=tmp_path, fraction_train=fraction, **QUIET), Simulation(clients, 5)
    )
    assert [kind for _, kind, _ in clients.seen] == ["train"] * 3 * asked


def test_a_node_trains_alone_before_it_is_sent_the_model_to_evaluate(tmp_path):
    clients = Clients()
    start(IntFedSV(score=fit, solo=True, out=tmp_path, fraction_train=0.4), Simulation(clients, 5))
    for place in range(5):
        kinds = [kind for node, kind, _ in clients.seen if node == place]
        assert (kinds[:3], kinds.count("alone"), kinds.count("evaluate")) == (["alone"] * 3, 3, 3)


@pytest.mark.parametrize("mode", ["exact", "screened", "sampled"])
def test_a_score_function_gets_the_arrays_as_the_app_has_them_in_every_mode(mode, tmp_path):
    forms = set()

    def error(arrays):
        forms.add(tuple((key, array.dtype) for key, array in arrays.items()))
        return np.float32(1 - fit(arrays))

    config = load_config(None, [f"valuation.mode={mode}", "valuation.coalitions=60"])
    options = {"lower_is_better": True, "solo": True, "config": config, "out": tmp_path}
    start(IntFedSV(score=error, **options, **QUIET), Simulation(Clients(), 7), rounds=2)
    report = load_report(tmp_path)
    assert forms == {(("weight", "float32"), ("bias", "float64"))}
    assert (report.run.metric, report.estimate is not None) == ("error", mode == "sampled")
    assert all(client.share > 0 and client.alone > 0 for client in report.clients)


def test_a_metric_leaves_fedavgs_three_rounds(tmp_path):
    model, (inputs, targets) = torch.nn.Linear(6, 1), examples(99, 50)
    data = torch.utils.data.TensorDataset(
        torch.tensor(inputs).float(), torch.tensor(targets).float()
    )

    def echo(message, context):
        message.content["metrics"] = MetricRecord({"num-examples": 1})
        return Message(message.content, reply_to=message)

    strategy = IntFedSV(model, data, metric="mse", out=tmp_path, **QUIET)
    strategy.start(Simulation(echo, 2), ArrayRecord(model.state_dict()))
    assert len(load_report(tmp_path).rounds) == 3


@pytest.mark.parametrize("solo", [False, True])
def test_a_suspect_count_stops_an_app_at_once_with_advice_that_works(tmp_path, solo):
    asked = []

    def lopsided(message, context):
        asked.append(message)
        reply = Clients()(message, context)
        if context.node_config["partition-id"] == 0:
            reply.content["metrics"]["num-examples"] = 5000
        return reply

    grid, file = Simulation(lopsided, 3), tmp_path / "federation.toml"
    with pytest.raises(IntFedSVError, match=r"under \[federation.examples\]") as refusal:
        start(IntFedSV(score=fit, out=tmp_path, solo=solo, **QUIET), grid)
    assert len(asked) == 3
    line = str(refusal.value).partition("with the line ")[2].partition(" under")[0]
    file.write_text(f"[federation.examples]\n{line}")
    config = load_config(str(file))
    start(IntFedSV(score=fit, out=tmp_path, solo=solo, config=config, resume=True, **QUIET), grid)
    with Ledger(tmp_path) as ledger:
        assert sorted(client.examples for client in ledger.run().clients) == [15, 20, 5000]


def test_what_cannot_work_is_refused_in_one_line(tmp_path):
    grid, options = Simulation(Clients(), 2), {"out": tmp_path, **QUIET}
    wrap = flower.DifferentialPrivacyClientSideFixedClipping
    trees = ArrayRecord([np.frombuffer(b'{"learner": {}}', np.uint8)])
    impatient = load_config(None, ["federation.patience=0"])
    for attempt, message in [
        (lambda: start(wrap(IntFedSV(score=fit, **options), 1, 1, 2), grid), "outermost"),
        (lambda: IntFedSV(score=fit, **options).start(grid, trees), "tree models cannot be"),
        (lambda: start(IntFedSV(score=lambda _: (1, 2), **options), grid), "one number"),
        (lambda: IntFedSV(score=fit, strategy=flower.FedAdam(), **options), "arguments"),
        (lambda: IntFedSV(**options), "score=function"),
        (
            lambda: start(
                IntFedSV(
                    score=fit,
                    strategy=flower.FedAdam(min_train_nodes=9),
                    config=impatient,
                    out=tmp_path,
                ),
                grid,
            ),
            "more than the 2 nodes",
        ),
    ]:
        with pytest.raises(IntFedSVError, match=message) as refusal:
            attempt()
        assert "\n" not in str(refusal.value)

"""Tasks as people write them: each is scored as plain PyTorch scores it, or refused in one line."""

import logging

import pytest
import safetensors.torch
import torch

from intfedsv.common.errors import IntFedSVError
from intfedsv.server.ledger import Ledger
from intfedsv.server.scoring.evaluators import evaluator_for
from intfedsv.tasks.loading import load_task
from intfedsv.tasks.state import decode

POINTS = """
    SEEDS = {"a": 1, "b": 2, "c": 3}

    def points(seed, count=240, classes=3):
        x = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
        return x, x[:, :classes].argmax(1)

    def layers(outputs, *last):
        return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, outputs), *last)

    model = lambda: layers(3)
    examples = lambda seed: TensorDataset(*points(seed))
    train_data = lambda client: examples(SEEDS[client])
    validation_data = lambda: examples(0)
"""
SETTINGS = (
    'federation.clients=["a","b","c"]',
    *("federation.rounds=3", "training.epochs=2", "training.batch_size=32"),
    *("training.learning_rate=0.1", "valuation.solo=false"),
)
LARGER_STEPS = ("training.batch_size=16", "training.learning_rate=0.3")

SIGMOID = """
    model = lambda: layers(1, nn.Sigmoid())
    def examples(seed):
        x, y = points(seed, classes=2)
        return TensorDataset(x, y.float()[:, None])
"""
BCE = "loss = lambda outputs, targets: nn.functional.binary_cross_entropy(outputs, targets)"
PIXELS = """
    model = lambda: nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 3, 1))
    def examples(seed):
        images = torch.randn(120, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
        masks = torch.full((120, 6, 6), -100)
        masks[:, 1:-1, 1:-1] = images.argmax(1)[:, 1:-1, 1:-1]
        return TensorDataset(images, masks)
"""
ONE_HOT = """
    def examples(seed):
        x, y = points(seed)
        return TensorDataset(x, nn.functional.one_hot(y, 3))
"""
LABELS = """
    def examples(seed):
        x = points(seed)[0]
        keep = (x[:, :3] > 0).sum(1) == 1 if seed == 1 else slice(None)  # one client's look one-hot
        return TensorDataset(x[keep], (x[keep, :3] > 0).float())
"""
TOKENS = """
    model = lambda: nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10))
    def examples(seed):
        words = torch.randint(10, (240, STEPS), generator=torch.Generator().manual_seed(seed))
        return TensorDataset(words, (words + 1) % 10)
"""
FLAT_LOSS = "loss = lambda out, y: nn.functional.cross_entropy(out.flatten(0, 1), y.flatten())"
EXTRA_STATE = """
    class Versioned(nn.Linear):
        get_extra_state = lambda self: {"version": 2}
        set_extra_state = lambda self, state: None
    model = lambda: nn.Sequential(Versioned(8, 16), nn.ReLU(), nn.Linear(16, 3))
"""
STREAM = """
    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, seed): self.x, self.y = points(seed)
        def __iter__(self): return zip(self.x, self.y)
        def __len__(self): return len(self.y)
    examples = Stream
"""
GAPS = """
    def examples(seed):
        x, y = points(seed)
        if seed == {}:
            x[2::3, 7] = float("nan")
        return TensorDataset(x, y)
"""
FILLS_GAPS = """
    class Fill(nn.Module):
        forward = lambda self, x: x.nan_to_num()
    model = lambda: nn.Sequential(Fill(), layers(3))
"""
SENTENCES = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.last = nn.Embedding(10, 8, padding_idx=0), nn.Linear(8, 3)
        def forward(self, words):
            return self.last(self.embed(words).sum(1))
    model = lambda: Net()
    def examples(seed):
        random = torch.Generator().manual_seed(seed)
        lengths = torch.randint(2, 7, (240,), generator=random).tolist()
        texts = [torch.randint(1, 10, (length,), generator=random) for length in lengths]
        return [(words, int(words[-1]) % 3) for words in texts]
"""
PADDING = """
    def collate(examples):
        words, labels = zip(*examples)
        return nn.utils.rnn.pad_sequence(words, batch_first=True), torch.tensor(labels)
"""
BAGS = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.EmbeddingBag(10, 3)
        def forward(self, words, offsets):
            return self.embed(words, offsets)
    def collate(examples):
        words, labels = zip(*examples)
        offsets = torch.tensor([0, *map(len, words[:-1])]).cumsum(0)
        return (torch.cat(words), offsets), torch.tensor(labels)
"""


def fraction_right(predict, truth=lambda targets: targets):
    def accuracy(outputs, targets):
        return (predict(outputs) == truth(targets))[truth(targets) != -100].double().mean().item()

    return accuracy


TOP = fraction_right(lambda outputs: outputs.argmax(1))
LAST = fraction_right(lambda outputs: outputs.argmax(-1))
HALF = fraction_right(lambda outputs: outputs > 0.5)
SCORED = {
    "a sigmoid": ([SIGMOID, BCE], HALF, 0.9542),
    "a sigmoid, and no loss": ([SIGMOID], HALF, 0.9542),
    "a line fitted to 0 and 1": (
        [SIGMOID, "model = lambda: layers(1)", "loss = nn.MSELoss()"],
        HALF,
        None,
    ),
    "ignored pixels": ([PIXELS], TOP, 0.9870),
    "one-hot integers": ([ONE_HOT], lambda out, y: TOP(out, y.argmax(1)), 0.9333),
    "several labels": ([LABELS], fraction_right(lambda outputs: outputs > 0), None),
    "tokens": ([TOKENS, "STEPS = 6", FLAT_LOSS], LAST, 1),
    "as many steps as words": ([TOKENS, "STEPS = 10", FLAT_LOSS], LAST, 1),
    "the same, and no loss": ([TOKENS, "STEPS = 10"], LAST, 1),
    "extra state": ([EXTRA_STATE], TOP, 0.9333),
    "a stream": ([STREAM], TOP, 0.9333),
    "gaps that the model fills": ([GAPS.format(0), FILLS_GAPS], TOP, None),
    "padded sentences": ([SENTENCES, PADDING], TOP, None),
    "bags of words": ([SENTENCES, BAGS], TOP, None),
}


@pytest.mark.parametrize("case", SCORED)
def test_the_score_is_that_of_the_saved_model(site, case):
    parts, reference, known = SCORED[case]
    site.write_task(POINTS, *parts)
    report = site.run(*SETTINGS, *LARGER_STEPS * (PIXELS in parts))
    task = load_task(site.record().config)
    model, data = task.model().eval(), task.validation_data()
    model.load_state_dict(safetensors.torch.load_file(site.out / "model.safetensors"), strict=False)
    inputs, targets = task.functions.get("collate", torch.utils.data.default_collate)(list(data))
    outputs = model(*inputs) if isinstance(inputs, tuple) else model(inputs)
    assert report.run.final_score == pytest.approx(reference(outputs, targets), abs=1e-6)
    assert report.run.final_score > report.run.initial_score
    assert known is None or report.run.final_score == pytest.approx(known, abs=0.005)
    assert all(len(record.accepted) == 3 for record in site.record().rounds)


def relabelled(expression, seeds="0123"):
    return f"""
        def examples(seed):
            x, y = points(seed, classes=2)
            return list(zip(x, [{expression} if str(seed) in "{seeds}" else y for y in y.tolist()]))
    """


ONE_LOGIT = "model = lambda: layers(1)"
SORTING = "pad = collate\ncollate = lambda batch: pad(sorted(batch, key=lambda e: -len(e[0])))"
REFUSED = {
    r"validation data has the labels 1 and 2\b": [ONE_LOGIT, relabelled("y + 1")],
    r"validation data has the labels -1 and 1\b": [ONE_LOGIT, relabelled("2 * y - 1")],
    r"training data of b has the labels 1 and 2\b": [ONE_LOGIT, relabelled("y + 1", "2")],
    r"data of c has the labels 1 and 2\b": [
        ONE_LOGIT,
        relabelled("y + 1", "3"),
        "loss = lambda out, y: nn.BCEWithLogitsLoss()(out[:, 0], y.float())",
    ],
    r"data of a has labels of 255, but the model's 3 outputs": [relabelled("255 * y", "1")],
    r"validation data holds NaN or infinity in rows 2, 5, 8, 11, 14 and 75 more": [GAPS.format(0)],
    r"training data of b holds NaN or infinity in rows 2, 5": [GAPS.format(2)],
    r"NaN or infinite targets in rows": [relabelled("float('nan') if y else 0.0")],
    r"targets must be numbers.* 'low'": [relabelled("'low'")],
    r"every label of the validation data is ignored": [relabelled("-100")],
    r"differ in size: give .* collate\(examples\)": [SENTENCES],
    r"collate must keep the examples in their order": [SENTENCES, PADDING, SORTING],
    r"collate failed: ZeroDivisionError": [SENTENCES, "collate = lambda examples: 1 / 0"],
    r"with a length, not Stream": [STREAM, "del Stream.__len__"],
    r"failed on a batch of float64 \(3, 8\)": [
        "examples = lambda seed: [(x.double(), y) for x, y in zip(*points(seed))]"
    ],
    r"the loss failed on a batch": ["loss = lambda outputs, targets: outputs[:, 9]"],
    r"never negative": [relabelled("y"), "model = lambda: layers(1, nn.Softplus())"],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_scored_is_one_line_before_training(site, message):
    site.write_task(POINTS, *REFUSED[message])
    with pytest.raises(IntFedSVError, match=rf"\A\S*task\.py:\d+: .*{message}.*\Z"):
        site.run(*SETTINGS)
    assert not site.out.exists()


@pytest.mark.parametrize("metric", ["auroc", "auprc", "dice"])
def test_a_metric_that_the_labels_leave_undefined_is_refused(site, metric):
    site.write_task(POINTS, relabelled("0"))
    with pytest.raises(IntFedSVError, match=f"{metric} .*only one class"):
        site.run(*SETTINGS, f"valuation.metric={metric}")


OWN_TRAIN = """
    def train(model, data, context):
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for x, y in torch.utils.data.DataLoader(data, 2):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
"""


@pytest.mark.parametrize("train", ["", OWN_TRAIN])
def test_batch_norm_trains_on_a_batch_of_one(site, train):
    norm = """
        model = lambda: nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 3))
        examples = lambda seed: TensorDataset(*points(seed, count=[60, 61, 1, 60][seed]))
    """
    site.write_task(POINTS, norm, train)
    site.run(*SETTINGS, "training.batch_size=2", "federation.rounds=1", trust_counts=True)
    updates = site.record().rounds[0].updates
    assert not [update for update in updates if update.status == "absent"]


def test_the_log_says_what_was_decided_and_a_client_with_its_own_train_is_warned(site, caplog):
    caplog.set_level(logging.INFO, "intfedsv")
    site.write_task(POINTS, GAPS.format(2), "train = lambda model, data, context: None")
    site.run(*SETTINGS, "federation.rounds=1")
    assert "The outputs are logits of 3 classes" in caplog.messages
    assert "the training data of b holds NaN" in caplog.text


def test_random_validation_transforms_are_drawn_once(site):
    noisy = """
        class Noisy(TensorDataset):
            def __getitem__(self, index):
                x, y = super().__getitem__(index)
                return x + torch.randn(8), y
        examples = lambda seed: Noisy(*points(seed))
    """
    site.write_task(POINTS, noisy)
    first = site.run(*SETTINGS, "federation.rounds=1").run.final_score
    with Ledger(site.out) as ledger:
        evaluator = evaluator_for(ledger, run := ledger.run())
        assert evaluator.score(decode(ledger.tensors(run.id, run.latest_model))).score == first

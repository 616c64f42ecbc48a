"""The examples of real models, each at a tiny size, with random weights and made-up data."""

import csv
import io
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from sklearn.metrics import f1_score
from torchvision.datasets import ImageFolder
from typer.testing import CliRunner

from intfedsv.cli.launcher import run_in_process
from intfedsv.cli.main import app
from intfedsv.common.config import load_config
from intfedsv.server.app import Federation
from intfedsv.server.reports import load_report
from intfedsv.tasks.batches import fetch, predict
from intfedsv.tasks.loading import load_task

EXAMPLES = Path(__file__).parents[2] / "examples"
TOPICS = ["war peace", "goal match", "bank stock", "chip robot"]


@pytest.fixture(autouse=True)
def _own_data(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IMAGES_DIR", str(tmp_path / "images"))


def run(name, folder, *overrides):
    """The report, and the saved model's outputs on the validation data, with its targets."""
    config, out = load_config(EXAMPLES / name / "federation.toml", overrides), folder / "runs"
    run_in_process(Federation(config, out))
    verified = CliRunner().invoke(app, ["verify", str(out)])
    assert verified.exit_code == 0, (verified.output, verified.exception)
    report, task = load_report(out), load_task(config)
    assert all(client.worth is not None for client in report.clients)
    model, data = task.model().eval(), task.validation_data()
    model.load_state_dict(safetensors.torch.load_file(out / "model.safetensors"))
    inputs, targets = fetch(data, torch.arange(len(data)))
    with torch.no_grad():
        return report, predict(model, inputs), targets


def clients(*names):
    return "federation.clients=" + str(list(names)).replace("'", '"')


def lowest(report):
    return min(report.clients, key=lambda client: client.worth).name


def test_text_with_lora(tmp_path, monkeypatch):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(TOPICS).split()]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    for part in (tokenizer, transformers.BertModel(config)):
        part.save_pretrained(tmp_path / "base")
    monkeypatch.setenv("BASE_MODEL", str(tmp_path / "base"))
    (tmp_path / "AG_NEWS").mkdir()
    for split, size in (("train", 160), ("test", 37)):
        rows = [
            (1 + at % 4, TOPICS[at % 4], f"{TOPICS[at % 4]} " * (1 + at % 7)) for at in range(size)
        ]
        with (tmp_path / "AG_NEWS" / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    small = clients("north", "spoilt"), "federation.rounds=2", "training.learning_rate=0.03"
    report, outputs, labels = run("text_lora", tmp_path, *small)
    assert report.run.final_score == pytest.approx((outputs.argmax(1) == labels).double().mean())
    assert lowest(report) == "spoilt"
    assert (tmp_path / "runs" / "adapter" / "adapter_model.safetensors").exists()


def test_resnet_on_image_folders(tmp_path, monkeypatch):
    def png(label):
        Image.new("RGB", (32, 32), (255 * label, 0, 99)).save(buffer := io.BytesIO(), "PNG")
        return {"bytes": buffer.getvalue()}

    (folder := tmp_path / "CIFAR10" / "plain_text").mkdir(parents=True)
    for split, size in (("train", 48), ("test", 9)):
        rows = [{"img": png(at // 4 % 2), "label": at // 4 % 2} for at in range(size)]
        pd.DataFrame(rows).to_parquet(folder / f"{split}-00000-of-00001.parquet")
    runpy.run_path(str(EXAMPLES / "resnet" / "prepare.py"))
    assert len(ImageFolder(tmp_path / "images" / "spoilt")) == 12
    narrow = partial(timm.create_model, channels=(8, 8, 8, 8))
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **more: narrow(name, **more))
    report, outputs, labels = run(
        "resnet", tmp_path, clients("north", "south"), "federation.rounds=1", "training.epochs=1"
    )
    assert report.run.final_score == pytest.approx((outputs.argmax(1) == labels).double().mean())


def test_unet_under_dice(tmp_path):
    small = clients("north", "south"), "federation.rounds=1", "training.epochs=1"
    report, outputs, masks = run("unet", tmp_path, *small)
    dice = f1_score(masks.flatten(), outputs.flatten() > 0)
    assert report.run.final_score == pytest.approx(dice, abs=1e-6)
    assert dice > 0.5


def test_cox_under_the_c_index(tmp_path):
    rng, rows = np.random.default_rng(0), np.arange(600)
    table = pd.DataFrame(rng.integers(2, size=(len(rows), 38))).add_prefix("marker ")
    table["age_at_index"] = rng.normal(60, 15, len(rows))
    table["T"] = np.exp(-table["age_at_index"] / 10) * rng.exponential(1e5, len(rows))
    table = table.assign(E=rng.random(len(rows)) < 0.7, site=rows % 3, pid=rows)
    table.assign(fold=np.where(rows % 4, "train", "test")).to_csv(
        tmp_path / "tcga_brca.csv", index=False
    )
    report, risks, (times, events) = run("cox", tmp_path, clients("site-0", "site-1", "site-2"))
    comparable = (times[:, None] < times) & events[:, None]
    concordance = (risks > risks.T)[comparable].double().mean().item()
    assert report.run.final_score == pytest.approx(concordance, abs=1e-6)
    assert lowest(report) == "site-1"


@pytest.mark.parametrize(
    "saved",
    [lambda text: text.replace(",", ";").replace(".", ","), lambda text: text + ",,,,,,\n \n"],
)
def test_a_hospital_s_file_reads_the_same_from_any_spreadsheet(tmp_path, saved):
    patients = runpy.run_path(str(EXAMPLES / "hospitals" / "task.py"))["patients"]
    clean, other = EXAMPLES / "hospitals" / "data" / "west.csv", tmp_path / "west.csv"
    other.write_text(saved(clean.read_text()))
    assert all(map(torch.equal, patients(other).tensors, patients(clean).tensors, strict=True))
    other.write_text(saved(clean.read_text().replace("27.61", "n/a")))
    with pytest.raises(ValueError, match=r"texture of patient 2 in west\.csv is 'n/a'"):
        patients(other)

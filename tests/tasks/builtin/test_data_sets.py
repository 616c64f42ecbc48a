"""The paper's data sets, on small files in their formats. Nothing here touches a network."""

import csv
import gzip
import hashlib
import io
import pickle
import shutil
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
import torchvision
from PIL import Image

from intfedsv.cli.launcher import run_in_process
from intfedsv.common.config import load_config
from intfedsv.common.errors import IntFedSVError
from intfedsv.server.app import Federation
from intfedsv.server.reports import load_report
from intfedsv.tasks.loading import load_task
from intfedsv.tasks.state import load_state, split_state

EXAMPLES = Path(__file__).parents[3] / "examples" / "paper"
TOPICS = ["war peace nation", "goal match team", "bank stock trade", "chip robot laser"]
HUB = {
    "cifar10": ("uoft-cs/cifar10", "plain_text"),
    "ag-news": ("fancyzhx/ag_news", "data"),
    "imdb": ("stanfordnlp/imdb", "plain_text"),
}
SIZES = {"train": 96, "test": 24}


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(torchvision.datasets.utils, "download_url", refuse)


def labelled_texts(split, classes):
    rng = np.random.default_rng(SIZES[split])
    for label in sorted(np.arange(SIZES[split]) % classes):
        yield " ".join(rng.choice(TOPICS[label].split(), rng.integers(2, 9))), int(label)


def png(label, side=32):
    buffer = io.BytesIO()
    Image.new("RGB", (side, side), (255 * label, 128, 255 - 255 * label)).save(buffer, "PNG")
    return {"bytes": buffer.getvalue(), "path": "image.png"}


def write_parquet(path, task, split, side=32):
    pairs = list(labelled_texts(split, 4 if task == "ag-news" else 2))
    if task == "cifar10":
        rows = [{"img": png(label, side), "label": label} for _, label in pairs]
    else:
        rows = [{"text": text, "label": label} for text, label in pairs]
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def write_csv(path, rows, **dialect):
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "wt", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_glove(path, words, width=8):
    vectors = np.random.default_rng(0).normal(size=(len(words), width))
    lines = (
        f"{word} {' '.join(f'{x:.4f}' for x in row)}\n"
        for word, row in zip(words, vectors, strict=True)
    )
    path.write_text("".join(lines))
    return f"data.glove={path}"


@pytest.fixture
def data(tmp_path):
    root = tmp_path / "sets"
    for split, prefix in (("train", "train"), ("test", "t10k")):
        write_parquet(root / f"CIFAR10/plain_text/{split}-00000-of-00001.parquet", "cifar10", split)
        news = [(label + 1, *text.split(" ", 1)) for text, label in labelled_texts(split, 4)]
        write_csv(root / f"AG_NEWS/{split}.csv.gz", news, quoting=csv.QUOTE_ALL)
        write_csv(root / f"IMDB/{split}.csv.gz", [("text", "label"), *labelled_texts(split, 2)])
        digits = np.arange(SIZES[split]) % 2
        pixels = np.array([np.eye(28)[:: 2 * digit - 1] * 255 for digit in digits])
        write_idx(root / f"MNIST/raw/{prefix}-images-idx3-ubyte.gz", pixels)
        write_idx(root / f"MNIST/raw/{prefix}-labels-idx1-ubyte.gz", digits)
    return root


def paper_config(task, folder, *overrides):
    return load_config(EXAMPLES / f"{task}.toml", [f"data.dir={folder}", *overrides])


def task_in(folder, task, *overrides):
    return load_task(paper_config(task, folder, *overrides))


@pytest.mark.parametrize(
    ("task", "glove"),
    [("mnist", False), ("cifar10", False), ("ag-news", True), ("imdb", False)],
)
def test_a_data_set_runs_from_training_to_report(data, tmp_path, task, glove):
    small = ["federation.clients=2", "federation.rounds=1", "training.batch_size=4"]
    if glove:
        small.append(write_glove(tmp_path / "glove.txt", " ".join(TOPICS).split()))
    if task == "cifar10":
        small += ["training.epochs=1", "training.learning_rate=0.01", "data.validation_size=8"]
    config = paper_config(task, data, *small)
    run_in_process(Federation(config, tmp_path / "runs", trust_counts=True))
    report = load_report(tmp_path / "runs")
    assert report.run.final_score > 0.8
    assert [client.examples for client in report.clients] == [48, 48]


@pytest.mark.parametrize(("task", "parameters"), [("mnist", 61_706), ("cifar10", 176_122)])
def test_the_image_models_are_the_paper_s(data, task, parameters):
    assert sum(tensor.numel() for tensor in task_in(data, task).model().parameters()) == parameters


@pytest.mark.parametrize("task", ["mnist", *HUB])
def test_sizes_are_capped_with_every_class_kept(data, task):
    loaded = task_in(data, task, "data.train_size=48", "data.validation_size=8")
    assert len(loaded.train_data("client-6")) == 8
    counts = loaded.validation_data().tensors[1].bincount().tolist()
    assert counts == ([2] * 4 if task == "ag-news" else [4] * 2)


def test_an_image_s_channels_come_first_and_are_standardised(data):
    image, label = task_in(data, "cifar10").validation_data()[0]
    assert (image.shape, label) == ((3, 32, 32), 0)
    expected = [-0.4914 / 0.2470, (128 / 255 - 0.4822) / 0.2435, (1 - 0.4465) / 0.2616]
    assert image[:, 5, 9].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("task", ["mnist", *HUB])
def test_the_server_needs_no_training_file_and_agrees_with_the_clients(data, task):
    before = task_in(data, task).validation_data().tensors
    for path in list(data.rglob("train*")):
        path.unlink()
    server = task_in(data, task)
    inputs = server.validation_data().tensors[0]
    assert torch.equal(inputs, before[0])
    assert len(server.model()(inputs[:2])) == 2
    with pytest.raises(IntFedSVError, match=r"train.* could not be downloaded: set data\.dir"):
        server.train_data("client-1")


@pytest.mark.parametrize("task", ["ag-news", "imdb"])
def test_clients_that_start_together_download_once(data, tmp_path, monkeypatch, task):
    calls = []

    def download(repository, name, *, repo_type, local_dir, token):
        calls.append((repository, name, repo_type))
        time.sleep(0.1)
        write_parquet(local_dir / name, task, "train")

    def load(folder):
        return task_in(folder, task).train_data("client-1").tensors

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with ThreadPoolExecutor(3) as pool:
        downloaded = list(pool.map(load, [tmp_path / "data"] * 3))
    repository, subfolder = HUB[task]
    assert calls == [(repository, f"{subfolder}/train-00000-of-00001.parquet", "dataset")]
    assert all(all(map(torch.equal, tensors, load(data), strict=True)) for tensors in downloaded)


def test_mnist_is_downloaded_with_a_checksum(data, tmp_path, monkeypatch):
    def download(url, root, name, checksum):
        assert len(checksum) == 32
        shutil.copy(data / "MNIST" / "raw" / name, root)

    monkeypatch.setattr(torchvision.datasets.utils, "download_url", download)
    downloaded = task_in(tmp_path / "data", "mnist").validation_data()
    assert len(downloaded) == len(torchvision.datasets.MNIST(tmp_path / "data", train=False)) == 24
    assert torch.equal(downloaded.tensors[0], task_in(data, "mnist").validation_data().tensors[0])


def test_cifar10_is_downloaded_once_by_torchvision_and_equals_the_hub_s(
    data, tmp_path, monkeypatch
):
    cifar, calls, folder = torchvision.datasets.CIFAR10, [], tmp_path / "batches"
    folder.mkdir()

    def pickled(name, contents):
        (folder / name).write_bytes(pickle.dumps(contents))
        return [name, hashlib.md5((folder / name).read_bytes()).hexdigest()]

    for split in SIZES:
        labels = [label for _, label in labelled_texts(split, 2)]
        images = [np.array(Image.open(io.BytesIO(png(label)["bytes"]))) for label in labels]
        rows = np.array(images).transpose(0, 3, 1, 2).reshape(len(labels), -1)
        batch = pickled(split, {"data": rows, "labels": labels})
        monkeypatch.setattr(cifar, f"{split}_list", [batch])
    monkeypatch.setitem(cifar.meta, "md5", pickled("batches.meta", {"label_names": "ab"})[1])

    def download(url, root, name, checksum):
        calls.append(name)
        with tarfile.open(Path(root, name), "w:gz") as archive:
            archive.add(folder, cifar.base_folder)

    def load(folder):
        return task_in(folder, "cifar10").train_data("client-1").tensors

    monkeypatch.setattr(torchvision.datasets.utils, "download_url", download)
    with ThreadPoolExecutor(3) as pool:
        downloaded = list(pool.map(load, [tmp_path / "data"] * 3))
    assert calls == [cifar.filename]
    assert all(all(map(torch.equal, tensors, load(data), strict=True)) for tensors in downloaded)
    (tmp_path / "data" / cifar.base_folder / "train").write_bytes(b"cut")
    with pytest.raises(IntFedSVError, match=r"cannot read .*checksum"):
        load(tmp_path / "data")


@pytest.mark.parametrize("package", ["pyarrow", "huggingface_hub"])
def test_a_missing_package_names_the_extra(tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(IntFedSVError, match=rf"needs {package}.*intfedsv\[paper\]"):
        task_in(tmp_path, "imdb").validation_data()


@pytest.mark.parametrize("task", ["mnist", *HUB])
def test_a_file_that_was_cut_short_is_one_line(data, task):
    for path in data.rglob("t*.*"):
        path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(IntFedSVError, match=r"\Acannot read .*\Z"):
        task_in(data, task).validation_data()


def test_a_file_of_another_data_set_is_refused(data):
    path = data / "CIFAR10/plain_text/test-00000-of-00001.parquet"
    for wrong in ({"task": "imdb"}, {"task": "cifar10", "side": 28}):
        write_parquet(path, split="test", **wrong)
        with pytest.raises(IntFedSVError, match="cannot read"):
            task_in(data, "cifar10").validation_data()
    write_idx(data / "MNIST/raw/t10k-labels-idx1-ubyte.gz", np.zeros(5))
    with pytest.raises(IntFedSVError, match="a digit for each"):
        task_in(data, "mnist").validation_data()


def test_glove_is_frozen_and_a_learnt_embedding_travels(data, tmp_path):
    glove = write_glove(tmp_path / "glove.txt", ["war", "goal"])
    assert list(split_state(task_in(data, "imdb", glove).model())[1]) == ["embedding.weight"]
    assert "embedding.weight" in split_state(task_in(data, "imdb").model())[0]


def test_a_client_with_another_glove_file_is_stopped(data, tmp_path):
    server = task_in(data, "imdb", write_glove(tmp_path / "a.txt", ["war", "goal"])).model()
    frozen = {name: tensor.clone() for name, tensor in split_state(server)[1].items()}
    load_state(server, frozen)
    other = tmp_path / "b.txt"
    other.write_text("\n".join(reversed((tmp_path / "a.txt").read_text().splitlines())))
    with pytest.raises(IntFedSVError, match=r"same data\.glove"):
        load_state(task_in(data, "imdb", f"data.glove={other}").model(), frozen)

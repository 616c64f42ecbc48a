import shutil
import tomllib
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict

from federations import by_name, intfedsv
from intfedsv.common.config import load_config
from intfedsv.server.reports import load_report
from intfedsv.transport.in_process import InProcessGrid

ROOT = Path(__file__).parents[2]


def test_what_init_writes_runs_as_it_is_and_is_never_overwritten(tmp_path):
    intfedsv("init", "mine", cwd=tmp_path)
    intfedsv("run", "federation.toml", cwd=tmp_path / "mine")
    assert load_report(tmp_path / "mine" / "runs").run.final_score > 0.85
    (tmp_path / "mine" / "task.py").write_text("# my work")
    assert "left alone" in intfedsv("init", "mine", cwd=tmp_path, check=False).stderr
    assert (tmp_path / "mine" / "task.py").read_text() == "# my work"


def test_the_hospitals_each_read_their_own_file(tmp_path):
    example = shutil.copytree(ROOT / "examples" / "hospitals", tmp_path / "hospitals")
    intfedsv("run", example / "federation.toml", "--in-process", cwd=tmp_path)
    report = load_report(tmp_path / "runs")
    assert (report.run.metric, report.run.final_score > 0.95) == ("auroc", True)
    for name, client in by_name(report).items():
        assert client.examples == len((example / "data" / f"{name}.csv").read_text().split()) - 1
        assert client.flags == []


def test_a_flower_app_adopts_the_strategy(tmp_path, monkeypatch):
    example = ROOT / "examples" / "flower_app"
    monkeypatch.syspath_prepend(example)
    from digits import client_app, server_app

    def partitioned(message, context):
        context.node_config |= {
            "partition-id": int(context.node_config["name"]),
            "num-partitions": 3,
        }
        return client_app.app(message, context)

    settings = tomllib.loads((example / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    run_config = settings["config"] | {"out": str(tmp_path)}
    server_app.app(InProcessGrid(partitioned, "012"), Context(1, 0, {}, RecordDict(), run_config))
    report = load_report(tmp_path)
    assert [(client.name, client.flags) for client in report.clients] == [(n, []) for n in "012"]
    assert (len(report.rounds), report.run.final_score > 0.7) == (3, True)
    assert "--set task=FILE" in intfedsv("verify", tmp_path, check=False).stderr


@pytest.mark.parametrize(
    "path",
    [path for path in ROOT.glob("[bde]*/**/*.toml") if path.name != "pyproject.toml"],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_every_shipped_config_loads(path):
    assert load_config(path).federation.rounds > 0


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        "intfedsv." + ".".join(path.parent.relative_to(ROOT).parts)
        for folder in listed["package-dir"].values()
        for path in (ROOT / folder).rglob("__init__.py")
    }
    assert set(listed["packages"]) == found

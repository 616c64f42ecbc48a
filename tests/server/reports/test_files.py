import json
import os
import shutil
import stat

import pytest
from typer.testing import CliRunner

from federations import SABOTAGED
from intfedsv.cli.main import app
from intfedsv.common.errors import IntFedSVError
from intfedsv.server.ledger import Ledger
from intfedsv.server.reports.files import write_run_files
from intfedsv.server.reports.formats import FORMATS
from intfedsv.server.rounds.recorder import Resume
from intfedsv.tasks.state import decode, digest_of

SHORT = "federation.rounds=2"


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)))
    assert result.exit_code == 0, (result.stdout, result.exception)


def contents(folder):
    return {path.name: path.read_bytes() for path in [*folder.glob("report.*"), *folder.glob("m*")]}


@pytest.mark.parametrize(("folder", "file"), [(0o755, 0o600), (0o2770, 0o660)])
def test_only_the_owner_reads_them_or_the_group_of_a_shared_folder(site, folder, file):
    site.out.mkdir()
    site.out.chmod(folder)
    umask = os.umask(0o022)
    try:
        site.run(SHORT)
    finally:
        os.umask(umask)
    written = [path for path in site.out.rglob("[!.]*") if path.is_file()]
    assert len(written) >= 9
    assert {stat.S_IMODE(path.stat().st_mode) for path in written} == {file}
    assert stat.S_IMODE((site.out / "run-1").stat().st_mode) & 0o777 == file | file >> 2 & 0o110


def test_a_run_after_the_ledger_was_moved_leaves_the_earlier_files(site, tmp_path):
    site.run(SHORT)
    before = contents(site.out / "run-1")
    (site.out / "ledger.sqlite").rename(tmp_path / "moved.sqlite")
    assert site.run(SHORT, "seed=1").run.name == "run-2"
    assert contents(site.out / "run-1") == before
    command("verify", site.out)


def test_the_files_beside_the_ledger_are_of_one_run(site):
    site.run(SHORT)
    failing = "def sabotage(model, context): assert context.round < 2 or context.alone"
    site.write_task(SABOTAGED, failing)
    with pytest.raises(IntFedSVError):
        site.run(SHORT, "seed=1")
    assert json.loads((site.out / "run-2" / "report.json").read_text())["run"]["id"] == 2
    assert contents(site.out) == contents(site.out / "run-1")
    site.write_task()
    site.run(SHORT, "seed=1", resume=Resume.LATEST)
    assert contents(site.out) == contents(site.out / "run-2")


def test_an_adapter_goes_with_its_model(site, monkeypatch):
    name, begin_run = "adapter/adapter_config.json", Ledger.begin_run

    def begin_with_adapter(ledger, *arguments):
        run = ledger.run(begin_run(ledger, *arguments))
        write_run_files(ledger, run, {name: b"{}"})
        return run.id

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "begin_run", begin_with_adapter)
        site.run(SHORT)
    assert (site.out / name).read_bytes() == b"{}"
    (site.out / name).write_text("[]")
    assert f"{name} has changed" in CliRunner().invoke(app, ["verify", str(site.out)]).stdout
    site.run(SHORT)
    assert [(folder / name).exists() for folder in (site.out, site.out / "run-1")] == [False, True]


def test_pruning_a_copied_ledger_keeps_the_model(site, tmp_path):
    site.run(SHORT)
    (copy := tmp_path / "copy").mkdir()
    shutil.copy(site.out / "ledger.sqlite", copy)
    command("prune", copy, "--yes")
    saved = decode((copy / "run-1" / "model.safetensors").read_bytes())
    assert digest_of(saved) == site.record().latest_model
    command("verify", copy)


def test_resuming_a_finished_run_in_a_release_with_another_page_changes_nothing(site, monkeypatch):
    site.run()
    before, page = site.record(), (site.out / "report.html").read_bytes()
    monkeypatch.setitem(FORMATS, "html", lambda report: "another page")
    site.run(resume=True)
    assert (site.record().closing, site.record().published) == (before.closing, before.published)
    assert (site.out / "report.html").read_bytes() == page

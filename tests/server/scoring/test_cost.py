import logging
import re
import shutil

import pytest

from intfedsv.common.errors import IntFedSVError

WIDE = "model = lambda: nn.Sequential(nn.Linear(12, 20_000), nn.ReLU(), nn.Linear(20_000, 4))"


def test_the_announced_disk_is_what_the_run_then_takes(site, caplog):
    caplog.set_level(logging.INFO, "intfedsv")
    site.write_task(WIDE)
    site.run("training.learning_rate=0.001")
    passes, megabytes = re.search(r"(\d+) passes.* ([\d.]+) MB of disk", caplog.text).groups()
    taken = sum(path.stat().st_size for path in site.out.rglob("*") if path.is_file())
    assert taken <= float(megabytes) * 1e6 <= 1.5 * taken
    assert int(passes) >= 4 * 2**3


def test_a_run_that_the_disk_cannot_hold_is_refused_untrained(site, monkeypatch):
    nearly_full = shutil.disk_usage(site.folder)._replace(free=20_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    site.write_task(WIDE, "def train(model, data, context): raise SystemExit")
    with pytest.raises(IntFedSVError, match=r"needs about [\d.]+ MB of disk.* 20\.0 MB free"):
        site.run()

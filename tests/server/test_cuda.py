"""Whole runs on a CUDA device, with the task files that trip on devices most often."""

import pytest
import torch
from typer.testing import CliRunner

from federations import SABOTAGED
from intfedsv.cli.main import app
from intfedsv.server.rounds import recorder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

TASKS = {
    "own-train": f"""{SABOTAGED}
def sabotage(model, context):
    assert next(model.parameters()).device == context.device != torch.device("cpu")
""",
    "weighted-loss": "loss = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2, 3, 4]))",
    "loose-tensors": """
class Model(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(12, 64).requires_grad_(False), nn.ReLU(), nn.Linear(64, 4))
        self.mean, shared = torch.ones(12), torch.ones(4)
        for layer in self:
            layer.register_buffer("scale", shared)

    def forward(self, x):
        return super().forward(x - self.mean) * self[2].scale * torch.tensor(0.5)


def model():
    return Model().cuda()
""",
}


@pytest.mark.parametrize("name", TASKS)
def test_a_cuda_run_resumes_to_the_same_seal_and_is_verified(site, name, monkeypatch):
    def crash(*arguments):
        raise MemoryError

    site.write_task(TASKS[name])
    settings = (
        "device=cuda",
        "federation.rounds=3",
        "valuation.metric=loss",
        "valuation.threshold=0",
    )
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "value_stored_round", crash)
        with pytest.raises(MemoryError):
            site.run(*settings)
    resumed = site.run(*settings, resume=recorder.Resume.LATEST)
    assert site.run(*settings).run.seal == resumed.run.seal
    assert {update.status for one in site.record().rounds for update in one.updates} == {"accepted"}
    checked = CliRunner().invoke(app, ["verify", str(site.out), "--all"])
    assert (checked.exit_code, checked.stdout.count("skipped")) == (0, 0)

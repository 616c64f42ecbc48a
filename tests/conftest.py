import os

import pytest
import torch

from federations import Site


@pytest.fixture(scope="session", autouse=True)
def _own_flower_home(tmp_path_factory):
    os.environ["FLWR_HOME"] = str(tmp_path_factory.mktemp("flower"))


@pytest.fixture(autouse=True)
def _restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)

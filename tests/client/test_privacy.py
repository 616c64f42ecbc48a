import logging
import math
import re
import tomllib
from pathlib import Path

import pytest
import torch
from scipy.stats import kstest, norm

from intfedsv.client.app import by_name, clients_of
from intfedsv.client.privacy import privatised
from intfedsv.common.config import load_config
from intfedsv.common.errors import IntFedSVError
from intfedsv.common.privacy_loss import epsilon, rho_of
from intfedsv.common.settings import Privacy
from intfedsv.server.app import Federation
from intfedsv.server.ledger import Ledger
from intfedsv.server.reports import load_report
from intfedsv.transport.in_process import InProcessGrid

ROOT = Path(__file__).parents[2]
START = {"a": torch.ones(3), "b": torch.ones(1), "steps": torch.tensor(2)}


@pytest.fixture
def heard(caplog):
    caplog.set_level(logging.INFO, "intfedsv")
    return caplog


def test_a_long_update_is_clipped_as_a_whole_and_a_short_one_is_not():
    quiet = Privacy(clip=1.0, noise_multiplier=1e-9)
    long = {"a": torch.tensor([4.0, 1, 1]), "b": torch.tensor([5.0]), "steps": torch.tensor(9)}
    state = privatised(START, long, quiet)
    assert [*state["a"].tolist(), *state["b"].tolist()] == pytest.approx([1.6, 1, 1, 1.8])
    assert state["steps"] == 2
    short = START | {"b": torch.tensor([1.5])}
    assert privatised(START, short, quiet)["b"].item() == pytest.approx(1.5)


def test_the_noise_is_gaussian_and_no_seed_brings_it_back():
    start, privacy = {"w": torch.zeros(50_000)}, Privacy(clip=0.5, noise_multiplier=4.0)
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(privatised(start, start, privacy)["w"])
    assert kstest(draws[0], norm(0, 2.0).cdf).pvalue > 1e-9
    assert abs(torch.corrcoef(torch.stack(draws))[0, 1]) < 0.05


@pytest.mark.parametrize(("multiplier", "rounds"), [(10.0, 1), (10.0, 20), (2.0, 5)])
def test_epsilon_bounds_the_gaussian_mechanisms_exact_curve_closely(multiplier, rounds):
    mu = 2 * math.sqrt(rounds) / multiplier

    def delta_at(e):
        return norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu)

    claimed = epsilon(rounds * rho_of(multiplier), 1e-5)
    assert delta_at(claimed) <= 1e-5 < delta_at(0.85 * claimed)


def test_the_report_gives_epsilon_over_all_rounds(site):
    report = site.run("privacy.clip=0.3", "privacy.noise_multiplier=0.05")
    expected = epsilon(4 * rho_of(0.05), 1e-5)
    assert [client.epsilon for client in report.clients] == pytest.approx([expected] * 3)
    assert not any("noise" in client.flags for client in report.clients)
    assert [client.epsilon for client in site.run().clients] == [None] * 3


def private(multiplier, clip=0.3):
    return f"privacy.clip={clip}", f"privacy.noise_multiplier={multiplier}", "valuation.solo=false"


def test_epsilon_counts_a_lost_round_and_charges_each_round_at_its_own_noise(site, monkeypatch):
    usual = Ledger.add_round

    def crash_in_round_2(ledger, run_id, record, *rest):
        if record.number == 2:
            raise IntFedSVError("crashed")
        usual(ledger, run_id, record, *rest)

    monkeypatch.setattr(Ledger, "add_round", crash_in_round_2)
    with pytest.raises(IntFedSVError, match="crashed"):
        site.federation("valuation.solo=false").serve(clients(site, *private(0.01)))
    monkeypatch.undo()
    site.federation("valuation.solo=false", resume=True).serve(clients(site, *private(0.04)))
    expected = epsilon(2 * rho_of(0.01) + 3 * rho_of(0.04), 1e-5)
    assert [client.epsilon for client in site.report().clients] == pytest.approx([expected] * 3)


def clients(site, *settings, only=None):
    """New processes, in effect. With `only`, the others do without the settings."""
    chosen, plain = (load_config(None, site.settings(*each)) for each in (settings, ()))
    makers = {True: clients_of(chosen, site.folder / "state"), False: clients_of(plain)}
    app = by_name(lambda name: makers[only in (None, name)](name))
    return InProcessGrid(app, plain.federation.names)


def test_noise_that_would_drown_the_rest_is_named_before_training_and_still_counted(site, heard):
    site.federation("valuation.solo=false").serve(
        clients(site, *private(4.0, 1.0), only="client-2")
    )
    (warning,) = [line for line in heard.messages if "would drown what" in line]
    assert warning.startswith("client-2's privacy noise")
    assert not any("Round" in line for line in heard.messages[: heard.messages.index(warning)])
    noisy = site.report().clients[1]
    assert (noisy.name, noisy.rounds_delivered) == ("client-2", 0)
    assert noisy.epsilon == pytest.approx(epsilon(4 * rho_of(4.0), 1e-5))


def test_a_lone_member_that_copies_the_manuals_example_takes_part(tmp_path, heard):
    manual = (ROOT / "docs" / "security.md").read_text()
    privacy = Privacy(**tomllib.loads(re.search(r"\[privacy\]\n([^`]*)", manual)[1]))
    plain = load_config(ROOT / "examples/hospitals/federation.toml", ["valuation.solo=false"])
    noisy = plain.model_copy(update={"privacy": privacy})
    makers = {True: clients_of(noisy), False: clients_of(plain)}
    app = by_name(lambda name: makers[name == "north"](name))
    Federation(plain, tmp_path).serve(InProcessGrid(app, plain.federation.names))
    north = next(client for client in load_report(tmp_path).clients if client.name == "north")
    assert (north.rounds_delivered, f"| {north.epsilon:.1f} |" in manual) == (8, True)
    assert not any("drown" in line for line in heard.messages)

import logging

import pytest

from intfedsv.client.privacy_account import PrivacyAccount
from intfedsv.common.errors import IntFedSVError
from intfedsv.common.privacy_loss import epsilon, rho_of
from intfedsv.common.protocol import RHO
from intfedsv.common.settings import Privacy


def account(folder, multiplier, name="a/b"):
    return PrivacyAccount(name, Privacy(clip=1.0, noise_multiplier=multiplier), folder)


def test_each_update_is_charged_at_its_own_noise_across_restarts(tmp_path):
    account(tmp_path, 2.0).charge("run")
    account(tmp_path, 1.0, "another client").charge("run")
    assert account(tmp_path, 8.0).charge("run") == {RHO: rho_of(2.0) + rho_of(8.0)}


def test_a_new_run_starts_from_zero_and_the_log_has_the_total(tmp_path, caplog):
    caplog.set_level(logging.INFO, "intfedsv.client")
    account(tmp_path, 2.0).charge("first")
    assert account(tmp_path, 2.0).charge("second") == {RHO: rho_of(2.0)}
    assert f"{epsilon(2 * rho_of(2.0), 1e-5):.3g} in all its runs" in caplog.text


def test_a_damaged_account_is_never_taken_for_an_empty_one(tmp_path):
    account(tmp_path, 2.0).charge("run")
    (file,) = tmp_path.iterdir()
    file.write_text("{")
    with pytest.raises(IntFedSVError, match="restore it"):
        account(tmp_path, 2.0)

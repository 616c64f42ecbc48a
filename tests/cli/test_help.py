from typer.testing import CliRunner

from intfedsv.cli.main import app


def test_help_shows_defaults_and_required_options_plainly():
    shown = CliRunner().invoke(app, ["settle", "--help"]).stdout
    assert "  [default: runs]" in shown
    assert "  [required]" in shown

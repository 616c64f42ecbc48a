from intfedsv.server.game import player_values
from intfedsv.server.settlement.terms import Terms
from intfedsv.server.web.reader import Reader
from intfedsv.valuation import RoundsFit
from intfedsv.valuation.sampling import estimates


def test_new_terms_do_not_fit_a_sampled_run_again(site, monkeypatch):
    sampled = ("federation.clients=6", "valuation.mode=sampled", "valuation.coalitions=30")
    site.run(*sampled, "federation.rounds=2")
    changes = [
        {"budget": "1,000.01"},
        {"shares": "gain"},
        {"discount": "0,5", "shares": "midpoint"},
    ]
    expected = [site.report(**change) for change in changes]

    fits, fit = [], estimates.fit_process
    monkeypatch.setattr(estimates, "fit_process", lambda *data: fits.append(1) or fit(*data))
    monkeypatch.setattr(player_values, "_fit_rounds", RoundsFit)  # the run has left its fit there
    reader = Reader(site.out)

    def served(**change):
        snapshot = reader.snapshot()
        return snapshot.report(Terms.of(snapshot.run.config, **change))

    served()
    assert fits
    fits.clear()
    assert [served(**change) for change in changes] == expected
    assert not fits

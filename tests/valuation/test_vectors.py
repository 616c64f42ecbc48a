import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from intfedsv.server.reports.tables import read_table
from intfedsv.valuation import interval_shapley, shapley, valued_rounds

VECTORS = Path(__file__).parents[1] / "vectors"
CASES = json.loads((VECTORS / "expected.json").read_text())


@pytest.mark.parametrize("case", CASES, ids="{0[table]}-{0[discount]}-{0[threshold]}".format)
def test_values_agree_with_exact_fractions(case):
    table = read_table(VECTORS / case["table"])
    changes = table.utilities[:, -1] - table.utilities[:, 0]
    valued = valued_rounds(changes, case["threshold"])
    utilities = table.utilities[valued.indices]
    value = interval_shapley(utilities.min(axis=0), utilities.max(axis=0), case["discount"])

    assert [table.rounds[index] for index in valued.indices] == case["valued_rounds"]
    assert table.clients == tuple(case["clients"])
    actual = {"lower": value.lower, "upper": value.upper, "gain": shapley(utilities).sum(axis=0)}
    for figure, values in actual.items():
        expected = [client[figure] for client in case["clients"].values()]
        assert_allclose(values, expected, rtol=0, atol=1e-12)
    assert actual["gain"].sum() == pytest.approx(changes[valued.indices].sum(), abs=1e-12)

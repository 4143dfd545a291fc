"""Files that the first release wrote open whole, and mean what they meant."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bambi_sas as sas

FOLDER = Path(__file__).parent / "data" / "version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Column .* is outside its training range")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_the_answers_that_it_gave(name):
    fit, expected = sas.load(FOLDER / f"{name}.nc"), EXPECTED[name]
    assert str(fit.model) == expected["printed"]
    means = fit.summary()["mean"]
    np.testing.assert_allclose(means[list(expected["means"])], list(expected["means"].values()))
    centiles = fit.centiles(pd.DataFrame(expected["new"]), [0.1, 0.8], summary=False)
    np.testing.assert_allclose(centiles[0, :2], expected["centiles"], rtol=1e-8)
    (log_likelihood,) = fit.idata.log_likelihood.values()
    np.testing.assert_allclose(log_likelihood[1, 0], expected["log_likelihood"], 1e-8, 1e-9)
    assert fit.zscores().index[-1] == "p71"

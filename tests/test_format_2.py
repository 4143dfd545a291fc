"""Files of format 2 open, and give the answers that they gave when they were written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bambi_sas as sas

FOLDER = Path(__file__).parent / "data" / "version_2"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize(("name", "scores"), EXPECTED["log_scores"].items())
def test_a_file_gives_the_answers_that_it_gave(name, scores):
    fit = sas.load(FOLDER / name)
    fit = fit["z"] if isinstance(fit, sas.Fits) else fit
    found = fit.log_score(pd.DataFrame(EXPECTED["new"]), new_groups="typical")
    np.testing.assert_allclose(found, scores, rtol=1e-9)
    assert ("no training rows" in repr(fit)) == (name != "recorded.nc")

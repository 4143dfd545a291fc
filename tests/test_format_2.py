"""Files of format 2 open, and give the answers that they gave when they were written."""

import json
import runpy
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


RELEASE = runpy.run_path(FOLDER.parent / "release_0_2" / "write.py")
PINNED = json.loads((FOLDER.parent / "release_0_2" / "expected.json").read_text())


def opened(path):
    fit = sas.load(path, RELEASE["OWN"])
    return fit["z"] if isinstance(fit, sas.Fits) else fit


def assert_same_answers(fit, pinned):
    new = pd.DataFrame(pinned["new"])
    for kind, rows in (("known", new), ("population", new.drop(columns=pinned["groups"]))):
        for method, values in RELEASE["answers"](fit, rows).items():
            np.testing.assert_allclose(values, pinned[kind][method], 1e-6, 1e-6, err_msg=method)


@pytest.mark.filterwarnings("ignore:Column .* is outside its training range")
@pytest.mark.parametrize("name", PINNED)
def test_every_kind_of_term_gives_the_releases_answers_and_saves_again(name, tmp_path):
    fit, pinned = opened(FOLDER.parent / name), PINNED[name]
    assert_same_answers(fit, pinned)
    assert str(fit.model).partition("Priors")[2] == pinned["model"].partition("Priors")[2]
    if "of training data" in repr(fit):
        fit.save(tmp_path / "again.nc", data=True)
        assert_same_answers(opened(tmp_path / "again.nc"), pinned)

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import linear_rows
from scipy import special, stats

import bambi_sas as sas
from bambi_sas.posterior import factors, joint
from bambi_sas.workflow import fits as fits_module
from bambi_sas.workflow import jointly

QUIET = {"progressbar": False}
OUTCOMES = ["d", "a", "b", "c"]


def scores(rows, outcomes, rng, degrees=None, gaps=0.0):
    """Standard normal scores that share three factors; with ``degrees``, a t's copula."""
    loadings = np.random.default_rng(0).normal(0, 0.6, (3, outcomes))
    z = rng.normal(size=(rows, 3)) @ loadings + rng.normal(size=(rows, outcomes))
    z /= np.sqrt(1 + np.sum(loadings**2, axis=0))
    if degrees:
        z = special.ndtri(
            stats.t.cdf(z / np.sqrt(rng.chisquare(degrees, (rows, 1)) / degrees), degrees)
        )
    return np.where(rng.random(z.shape) < gaps, np.nan, z)


def learnt(z, groupings=()):
    return joint.learn(
        z, joint.People(np.ones(len(z)), np.arange(len(z)), [*groupings]), 0.2, (), ()
    )


def people(rows, seed, sites=range(30)):
    """Four outcomes that correlate at 0.8 within sites, whose effects don't correlate."""
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=(rows, 1)), rng.choice(sites, rows)
    y = x + 2 * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 4))
    y += np.random.default_rng(0).normal(0, 2, (1000, 4))[site]
    return pd.DataFrame(y, columns=OUTCOMES).assign(x=x, site=[f"s{code}" for code in site])


def many(data, formula="y ~ x + (1|site)", outcomes=OUTCOMES, **options):
    options = {"family": "gaussian", "dropna": True} | options
    return sas.fit_many(formula, data, outcomes, random_seed=1, **options, **QUIET)


def assert_standard_normal(z):
    assert np.mean(z > 1.645) == pytest.approx(0.05, abs=0.025)
    assert [np.mean(z), np.std(z)] == pytest.approx([0, 1], abs=0.17)


@pytest.fixture(scope="module")
def fits():
    return many(people(900, 1))


def test_distances_are_those_of_the_outcomes_that_are_present():
    rng = np.random.default_rng(0)
    model, z = (
        factors.Factors(rng.normal(size=(9, 3)), rng.uniform(1, 2, 9)),
        scores(20, 9, rng, gaps=0.3),
    )
    covariance = model.loadings @ model.loadings.T + np.diag(model.uniqueness)
    for row, distance, log_det, _ in zip(z, *model.solved(z), strict=True):
        own = covariance[np.ix_(has := ~np.isnan(row), has)]
        assert distance == pytest.approx(row[has] @ np.linalg.solve(own, row[has]))
        assert log_det == pytest.approx(np.linalg.slogdet(own)[1])


@pytest.mark.parametrize(("degrees", "gaps"), [(None, 0.0), (6, 0.3)])
def test_new_people_are_calibrated_with_more_outcomes_than_people(degrees, gaps):
    rng, found = np.random.default_rng(1), []
    for _ in range(4):
        reference = learnt(scores(100, 150, rng, degrees, gaps))
        found.append([reference.scores(scores(500, 150, rng, degrees, x)) for x in (0, 0.7)])
    for z in np.hstack(found):
        assert_standard_normal(z)


def test_no_person_can_be_read_from_the_loadings():
    rng = np.random.default_rng(2)
    z, visits = scores(120, 600, rng), np.r_[np.zeros(8, int), 1:113]
    odd = rng.normal(size=(2, 600))
    z[:8], z[8] = odd[0] + 0.3 * z[:8], 6 * odd[1]

    def explained(loadings):
        return np.sum((odd @ np.linalg.qr(loadings)[0]) ** 2, axis=1) / np.sum(odd**2, axis=1)

    assert explained(np.linalg.svd(z)[2][:5].T).min() > 0.9
    loadings = learnt(z, [visits]).loadings
    assert loadings.shape[1] >= 3
    assert explained(loadings).max() < 0.1


def test_few_people_get_only_the_components_that_none_of_them_dominates():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 12)) @ rng.normal(size=(12, 400)) + rng.normal(size=(30, 400))
    loadings = learnt(z / z.std(axis=0)).loadings
    # Twelve components would predict best, and would hold nearly all of everyone's scores.
    assert 1 <= loadings.shape[1] <= 3


def test_training_rows_are_scored_as_if_left_out():
    data = people(25, 3)
    fit = many(data, "y ~ x", ["a"], draws=2000)["a"]
    found = np.sort(jointly.training_scores(fit, None).z[0])
    x, y = np.column_stack([np.ones(25), data.x]), data.a.to_numpy()
    hat = x @ np.linalg.pinv(x)
    error, rest = y - hat @ y, 1 - np.diag(hat)
    studentised = error / np.sqrt(rest * (error @ error - error**2 / rest) / 22)
    expected = np.sort(special.ndtri(stats.t.cdf(studentised, 22)))
    inside = np.sort(fit.zscores().estimate)
    assert np.abs(found - expected).mean() < 0.4 * np.abs(inside - expected).mean()


def test_known_new_and_adapted_sites_are_each_calibrated(fits):
    assert_standard_normal(fits.joint(people(1500, 2), **QUIET).z)
    strangers = people(1000, 3, range(100, 1000))
    assert_standard_normal(fits.joint(strangers, new_groups="population", **QUIET).z)
    with pytest.raises(ValueError, match="has not seen"):
        fits.joint(strangers, **QUIET)
    clinics = people(1500, 4, range(30, 45))
    assert_standard_normal(fits.adapt(clinics[:500], **QUIET).joint(clinics[500:], **QUIET).z)


def test_a_pattern_is_unusual_though_no_outcome_is(fits):
    rows = pd.DataFrame({"x": 0.0, "site": "s0"}, [7, 7, 7, 2])
    for name, z in zip(OUTCOMES, [[1.5, 1.6], [1.5, -1.5], [1.7, 1.5], [1.5, -1.5]], strict=True):
        rows[name] = [*fits[name].centiles(rows[:1], z=z).estimate, np.nan, np.nan]
    rows.loc[2, "c"] = fits["c"].centiles(rows[:1], z=-1.96).estimate.item()
    before, table = rows.copy(), fits.joint(rows, **QUIET)
    pd.testing.assert_frame_equal(rows, before)
    assert list(table.index) == [7, 7, 7, 2]
    assert list(table.outcomes) == [4, 4, 0, 1]
    assert list(table.most_unusual.fillna("")) == ["b", "d", "", "c"]
    assert table.z.iloc[0] < 0.5 and table.z.iloc[1] > 4 and np.isnan(table.z.iloc[2])
    assert table.z.iloc[3] == pytest.approx(1.645, abs=0.15)
    only = fits.joint(rows, ["a", "b"], **QUIET)
    pd.testing.assert_frame_equal(only, fits.joint(rows.assign(c=np.nan, d=np.nan), **QUIET))
    with pytest.raises(ValueError, match="Unknown fitted outcome 'e'"):
        fits.joint(rows, ["e"])


def test_files_and_batches_give_the_same_answers(fits, tmp_path, monkeypatch):
    rows = people(30, 5, range(25, 35))
    expected = fits.joint(rows, new_groups="population", **QUIET)
    fits.save(tmp_path / "fits.zip", groups="site", **QUIET)
    sas.load(tmp_path / "fits.zip").save(tmp_path / "again.zip", groups="site", **QUIET)
    loaded = pickle.loads(pickle.dumps(sas.load(tmp_path / "again.zip")))
    monkeypatch.setattr(fits_module, "_MOST_SCORES", 50)
    pd.testing.assert_frame_equal(loaded.joint(rows, new_groups="population", **QUIET), expected)
    with zipfile.ZipFile(tmp_path / "fits.zip") as file:
        held = json.loads(file.read("index.json"))["joint"][0]["fields"]
    assert max(max(x["shape"]) for x in held.values() if "shape" in x) == len(OUTCOMES)


@pytest.mark.filterwarnings("ignore")
def test_rows_are_matched_across_gaps_repeated_labels_and_resumed_runs(tmp_path):
    data = people(300, 6, [0]).assign(flat=1.0).set_axis(np.arange(300) % 7)
    data[OUTCOMES] = data[OUTCOMES].mask(np.random.default_rng(0).random((300, 4)) < 0.3)
    many(data, "y ~ x", OUTCOMES[:2], directory=tmp_path)
    resumed, rows = (
        many(data, "y ~ x", [*OUTCOMES, "flat"], directory=tmp_path),
        people(800, 7, [0]),
    )
    table = resumed.joint(rows, **QUIET)
    pd.testing.assert_frame_equal(sas.load(tmp_path).joint(rows, **QUIET), table)
    errors = rows[OUTCOMES].to_numpy() - rows[["x"]].to_numpy()
    errors -= errors.mean(axis=0)
    distance = np.sum(errors @ np.linalg.inv(4 + np.eye(4)) * errors, axis=1)
    assert stats.spearmanr(distance, table.z).statistic > 0.95
    with pytest.raises(ValueError, match=r"'flat'.*constant"):
        resumed.joint(rows, ["flat"])


def test_counts_and_censored_values_are_calibrated():
    rng = np.random.default_rng(8)
    data = pd.DataFrame(
        stats.poisson.ppf(special.ndtr(scores(2500, 4, rng)), [0.7, 1, 3, 9]), columns=OUTCOMES
    )
    counts = many(data[:500], "y ~ 1", family="poisson").joint(data[500:], **QUIET)
    assert np.mean(counts.z > 1.645) == pytest.approx(0.05, abs=0.025)
    data = pd.DataFrame({"a": rng.normal(size=200), "a_status": "none"})
    rows = pd.DataFrame({"a": -4.0, "a_status": ["right", "left"]})
    z = many(data, "censored(y, y_status) ~ 1", ["a"]).joint(rows, **QUIET).z
    assert z[0] < 0 and z[1] > 2.5


def test_without_the_correlation_it_says_what_to_do(tmp_path):
    old = sas.load(Path(__file__).parent / "data" / "version_2" / "many.zip")
    few = many(people(15, 9), "y ~ x", ["a"])
    few.save(tmp_path / "few.zip", **QUIET)
    for each in (old, few):
        with pytest.raises(ValueError, match="Run fit_many again"):
            each.joint(people(5, 0), **QUIET)


def test_a_search_of_many_takes_trials():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.binomial(20, rng.beta(4, 4, 100)), "n": 20})
    options = {"search": True, "max_candidates": 1, "random_seed": 1, **QUIET}
    found = sas.fit_many("y | trials(n) ~ 1", data, ["a"], **options)["a"]
    assert found.mean(data[:1]).estimate.item() == pytest.approx(data.a.mean(), abs=0.3)


def test_fits_are_saved_even_if_their_correlation_cannot_be_learnt(tmp_path, monkeypatch):
    def refuse(*_):
        raise ValueError("New groups need a Normal prior.")

    fits = sas.fit_many("y ~ x", linear_rows(), ["y", "share"], family="gaussian", random_seed=1)
    monkeypatch.setattr(jointly, "training_scores", refuse)
    with pytest.warns(UserWarning, match="saved without what joint"):
        fits.save(tmp_path / "fits.zip")
    assert list(sas.load(tmp_path / "fits.zip")) == ["y", "share"]


def test_known_groups_taken_as_new_score_as_unseen_ones_do():
    rows = linear_rows()
    fits = sas.fit_many("y ~ x + (1|g)", rows, ["y", "share"], family="gaussian", random_seed=1)
    for method in (fits.joint, fits.zscores):
        unseen = method(rows[:5].assign(g="other"), new_groups="population")
        pd.testing.assert_frame_equal(method(rows[:5], as_new="g"), unseen)

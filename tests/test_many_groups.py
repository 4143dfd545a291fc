"""Integrating groups out, and the sparse metric, leave the posterior as it is."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_posterior, brm, training_rows
from scipy import special, stats

import bambi_sas as sas
from bambi_sas.engine import target, whitening
from bambi_sas.engine.density import Density
from bambi_sas.engine.marginal import Factor, Marginal


def visits(people=300, seed=0):
    """From one to six visits of people in ten clinics, with rows in no order."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.repeat(np.arange(people), rng.integers(1, 7, people)))
    x, effects = rng.uniform(-1, 1, len(person)), rng.normal(size=(3, people))[:, person]
    noise = 0.4 * np.exp(0.2 * effects[2]) * np.sinh(np.arcsinh(rng.normal(size=len(x))) / 0.8)
    y = 8 + x + effects[0] + 0.3 * x * (effects[0] + effects[1]) + 0.3 * np.sin(person % 10) + noise
    status = np.where(y > 9.5, "right", "none")
    columns = {"x": x, "id": person, "clinic": person % 10, "y": y, "top": np.minimum(y, 9.5)}
    more = {"status": status, "n": rng.integers(3, size=len(x)), "coarse": np.round(2 * y) / 2}
    return pd.DataFrame(columns | more | {"spent": y * (rng.uniform(size=len(x)) < 0.8)})


ROWS = visits()


def at_mode(formulas, data=ROWS, family="sinhasinh"):
    """The marginal density, with as many nodes as a fit would use; and a point near its mode."""
    rows = training_rows(sas.bf(*formulas), data, family)
    density = whitening.whiten(Density(target.of_rows(rows, Factor.largest(rows))), 1)
    points = np.random.default_rng(0).normal(size=(4, density.size)) * np.c_[[0, 1, 1, 1]]
    marginal = density.target.likelihood.settled(density.inputs(points))
    return rows, density.with_likelihood(marginal), points[1]


def with_nodes(marginal, count):
    return marginal._with(marginal.rules._replace(counts=np.full(marginal.factor.size, count)))


@pytest.mark.parametrize("terms", ["(1|id)", "(x|id)", "(x||id)", "(x + I(x**2)|id) + (1|clinic)"])
def test_a_normal_model_has_the_multivariate_normal_likelihood(terms):
    _, density, point = at_mode([f"y ~ x + {terms}"], family="gaussian")
    marginal, inputs = density.target.likelihood, density.inputs(point[None])[0]
    rest, root = marginal.factor.rest, marginal.factor.root(inputs)
    residuals = ROWS.y.to_numpy() - rest.matrix("mu") @ inputs[: rest.size]
    loadings = np.vander(ROWS.x, len(root), increasing=True) @ root
    noise = np.exp(2 * inputs[rest.size - 1])
    expected = [
        stats.multivariate_normal.logpdf(
            residuals[own], cov=loadings[own] @ loadings[own].T + noise * np.eye(len(own))
        )
        for own in ROWS.groupby("id").indices.values()
    ]
    np.testing.assert_allclose(
        with_nodes(marginal, 780).by_unit(inputs[None])[0], expected, 0, 1e-3
    )
    assert marginal(inputs[None])[0, 0] == pytest.approx(sum(expected), abs=1)


ONE_EFFECT = {
    "censored": (["censored(top, status) ~ x + (1|id)"], "sinhasinh"),
    "weighted": (["weighted(y, n) ~ x + (1|id)", "sigma ~ x"], "t"),
    "rounded": (["rounded(coarse, 0.5) ~ x + (1|id)"], "sinhasinh"),
    "on sigma": (["y ~ x", "sigma ~ (1|id)"], "sinhasinh"),
    "under a hurdle": (["log(spent) ~ x + (1|id)", "hu ~ x"], "sinhasinh"),
    "on a hurdle": (["log(spent) ~ x", "hu ~ (1|id)"], "gaussian"),
    "Box-Cox": (["y ~ s(x, k=5) + (1|id)"], "bccg"),
}


def on_a_grid(rows, marginal, inputs):
    """Return a fine grid of effects, and each group's joint log probability on it."""
    factor, grid = marginal.factor, np.linspace(-7, 7, 2801)
    sd, own = factor.root(inputs)[0, 0], rows.slices[factor.terms[0]]
    coefficients = np.empty((len(grid), rows.size))
    coefficients[:, np.delete(np.arange(rows.size), own)] = inputs[:-1]
    coefficients[:, own] = sd * grid[:, None]
    by_group = pd.DataFrame(rows.likelihood().by_unit(coefficients).T).groupby(factor.codes).sum()
    return sd * grid, by_group.to_numpy() + stats.norm.logpdf(grid) + np.log(grid[1] - grid[0])


@pytest.mark.parametrize("name", ONE_EFFECT)
def test_it_matches_a_fine_grid(name):
    rows, density, point = at_mode(ONE_EFFECT[name][0], family=ONE_EFFECT[name][1])
    marginal, inputs = density.target.likelihood, density.inputs(point[None])
    expected = special.logsumexp(on_a_grid(rows, marginal, inputs[0])[1], axis=1)
    np.testing.assert_allclose(with_nodes(marginal, 300).by_unit(inputs)[0], expected, 0, 1e-3)


@pytest.mark.parametrize(
    "formulas",
    [
        ["censored(top, status) ~ s(x, k=5) + (1|id) + (1|clinic)"],
        ["weighted(y, n) ~ x + (1|id)"],
        ["y ~ x + (x + I(x**2)|id)", "sigma ~ x"],
        ["log(spent) ~ x + (1|id)", "hu ~ (1|id)"],
    ],
)
def test_its_gradient_is_its_slope(formulas):
    _, density, point = at_mode(formulas)
    density = density.with_likelihood(with_nodes(density.target.likelihood, 780))
    steps = 1e-5 * np.eye(density.size)
    slopes = (density.many(point + steps, 1)[0] - density.many(point - steps, 1)[0]) / 2e-5
    np.testing.assert_allclose(density(point)[1], slopes, atol=0.02)


def test_few_nodes_in_the_wrong_place_are_still_unbiased():
    rows, density, point = at_mode(["y ~ x + (1|id)"])
    marginal, inputs = density.target.likelihood, density.inputs(point[None])
    expected = special.logsumexp(on_a_grid(rows, marginal, inputs[0])[1], axis=1)
    blind = Marginal.of(marginal.factor)
    logs = blind._findings(blind.rules, inputs.repeat(2000, axis=0), 2)[:, 1]
    ratios = np.exp(logs - expected[:, None])
    assert np.median(ratios.std(axis=1)) > 0.5
    errors = (ratios.mean(axis=1) - 1) / stats.sem(ratios, axis=1)
    assert abs(errors.mean()) < 0.25
    assert np.abs(errors).max() < 4.5


def test_an_effect_with_two_modes_is_drawn_from_both():
    rng = np.random.default_rng(1)
    person = np.append([0, 0], np.arange(1500) // 5 + 1)
    y = rng.normal(size=301)[person] + 0.05 * rng.standard_t(2, len(person))
    data = pd.DataFrame({"id": person, "y": np.append([-0.4, 1.6], y[2:])})
    rows, density, point = at_mode(["y ~ (1|id)"], data, "t")
    marginal, inputs = density.target.likelihood, density.inputs(point[None])
    grid, log_p = on_a_grid(rows, marginal, inputs[0])
    below = special.softmax(log_p[0]).cumsum()
    assert np.interp(1.1, grid, below) - np.interp(0.1, grid, below) < 0.02
    assert 0.1 < np.interp(0.6, grid, below) < 0.9
    logs, effects = marginal.draw(inputs.repeat(1500, axis=0), rng, 2)
    assert logs.std() < 0.5
    assert stats.kstest(np.interp(effects["1|id"][0], grid, below), "uniform").statistic < 0.05


@pytest.mark.parametrize(
    "formulas", [["y ~ x + (1|id) + (1|clinic)", "sigma ~ x"], ["y ~ x + (x|id)"]]
)
def test_a_fit_has_the_exact_posterior_and_every_groups_draws(formulas):
    fit, exact = (brm(sas.bf(*formulas), ROWS, surrogate=x) for x in (True, False))
    assert "'id' integrated out" in repr(fit)
    assert "from the exact likelihood" in repr(exact)
    assert not fit.diagnostics.problems
    assert_same_posterior(fit, exact)
    again = brm(sas.bf(*formulas), ROWS, cores=1)
    np.testing.assert_array_equal(again.idata.posterior["1|id"], fit.idata.posterior["1|id"])


@pytest.mark.parametrize("terms", ["(1|id) + (1|rater)", "(x|id) + (x||rater)"])
def test_sparse_axes_make_crossed_normal_effects_standard(terms):
    data = ROWS.assign(rater=(ROWS.id // 10 + ROWS.index % 2) % 30).eval("y = y + sin(rater)")
    rows = training_rows(f"y ~ x + {terms}", data, "gaussian")
    density = whitening.whiten(Density(target.of_rows(rows)), 1)
    axes, dense = density.axes, len(density.axes.directions)
    steps = np.eye(density.size)[dense:]
    curvature = (density.many(-steps, 1)[1] - density.many(steps, 1)[1])[:, dense:] / 2
    assert len(axes.entries)
    np.testing.assert_allclose(curvature, np.eye(len(steps)), atol=0.05)
    np.testing.assert_allclose(axes.coordinates(axes.position(steps)), steps, atol=1e-8)
    plain = axes._replace(entries=0 * axes.entries)
    values = density.along(plain).values(plain.coordinates(axes.position(steps)))
    np.testing.assert_allclose(density.values(steps), values, atol=1e-8)

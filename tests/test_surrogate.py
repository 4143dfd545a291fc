"""The stand-in for the likelihood never costs accuracy."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_posterior, brm, flat, growth_rows, linear_rows, training_rows
from scipy import special, stats

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.engine import cubic, nuts, subsets, surrogate, target, whitening
from bambi_sas.engine.density import Density
from bambi_sas.engine.likelihood import Likelihood

ROWS = growth_rows(3000)
FORMULA = sas.bf("log(y) ~ s(age) + sex + (1|site)", "sigma ~ s(age)")


def test_it_gives_the_exact_posterior_and_says_that_it_ran():
    fit, exact = brm(FORMULA, ROWS), brm(FORMULA, ROWS, surrogate=False)
    assert "from a surrogate" in repr(fit)
    assert "from the exact likelihood" in repr(exact)
    assert_same_posterior(fit, exact)
    pd.testing.assert_frame_equal(
        brm(FORMULA, ROWS, cores=1).summary(), fit.summary(), check_exact=True
    )


def test_the_weights_undo_a_stand_in_that_is_off(monkeypatch):
    quadratic = surrogate.Stencil.quadratic

    def shifted(stencil, *others):
        return quadratic(stencil, *others)._replace(centre=stencil.centre + 0.7 * stencil.steps[0])

    data = linear_rows(2000)
    exact = brm("log(y) ~ x", data, surrogate=False)
    monkeypatch.setattr(surrogate.Stencil, "quadratic", shifted)
    fit = brm("log(y) ~ x", data)
    assert fit.idata.posterior.attrs["surrogate_share"] == pytest.approx(np.exp(-0.49), abs=0.12)
    assert fit.diagnostics.ess_bulk < 0.7 * exact.diagnostics.ess_bulk
    assert_same_posterior(fit, exact)


def test_a_stand_in_that_is_far_off_gives_way_to_the_exact_sampler(monkeypatch):
    quadratic = surrogate.Stencil.quadratic

    def narrow(*arguments):
        form = quadratic(*arguments)
        return form._replace(curvature=3 * form.curvature)

    monkeypatch.setattr(surrogate.Stencil, "quadratic", narrow)
    monkeypatch.setattr(cubic, "fitted", lambda *_: Likelihood(()))
    assert "from the exact likelihood" in repr(brm("log(y) ~ x", linear_rows(2000)))


def on_a_ridge():
    """Tails this light leave sigma, eps and delta on a curved ridge."""
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, 9000)
    data = pd.DataFrame({"x": x, "y": x + 3 * np.sinh((np.arcsinh(rng.normal(size=9000)) + 1) / 3)})
    rows = training_rows(sas.bf("y ~ x", "sigma ~ x"), data)
    density = whitening.whiten(Density(target.of_rows(rows)), 1)
    points = density.inputs(rng.normal(size=(480, density.size)))
    return surrogate.Surrogate.at_mode(density, 1), *np.split(points, 2)


def test_a_sample_of_the_rows_follows_a_ridge_that_all_of_them_bend():
    stand_in, pilot, others = on_a_ridge()
    *_, weights = subsets.Bends.of(stand_in.exact, pilot).subsets()
    assert np.count_nonzero(weights) < 1000
    kept = stand_in.exact.weighted(weights)
    new = surrogate.Pilot.of(stand_in, pilot).keeping(stand_in, kept, is_concave=False)
    assert new.gaps(others).std() < stand_in.gaps(others).std() / 2


def test_a_cubic_term_follows_it_too():
    stand_in, pilot, others = on_a_ridge()
    bend = cubic.fitted(pilot, stand_in.gaps(pilot, True)[:, 1:], stand_in.steps)
    gaps = stand_in.gaps(others)
    assert (gaps - bend(others)).std() < gaps.std() / 1.3
    steps = 1e-7 * np.eye(others.shape[1])
    slopes = (bend(others[0] + steps) - bend(others[0] - steps))[:, 0] / 2e-7
    np.testing.assert_allclose(bend(others[:1], True)[0, 1:], slopes, rtol=1e-4)


def test_one_divergence_costs_only_its_own_chain(monkeypatch, caplog):
    run, chains = nuts.run, []

    def diverging_once(density, rng, **options):
        found = run(density, rng, **options)
        if not chains:
            found.stats["diverging"][2, 17] = True
        chains.append(found)
        return found

    monkeypatch.setattr(nuts, "run", diverging_once)
    fit = brm("log(y) ~ x", linear_rows(2000), surrogate=False)
    first, second = (each.stats["step_size"].mean(axis=1) for each in chains)
    assert "Retrying" in caplog.text
    assert not fit.diagnostics.problems
    assert second[0] < first.mean() / 1.4
    kept = fit.idata.sample_stats.step_size.mean("draw")
    np.testing.assert_allclose(kept, [*first[:2], *second, first[3]])


def test_the_rows_of_a_rare_level_are_kept_exact():
    # Two rows say little about their own sigma, and what they say is far from quadratic.
    data = linear_rows(3000).assign(rare=np.arange(3000) < 2)
    formula = sas.bf("log(y) ~ x + rare", "sigma ~ rare")
    fit = brm(formula, data, family="gaussian")
    assert "from a surrogate" in repr(fit)
    # With the line all but known and the two rows' mean integrated out, their sigma is
    # one-dimensional: one residual degree of freedom, times its prior.
    usual = np.log(np.std(np.log(data.y) - 1 - 0.3 * data.x))
    gap = np.diff(np.log(data.y[:2]) - 0.3 * data.x[:2])[0]
    effect = np.linspace(-6, 60, 20_000)
    prior = parts_of(fit.model)[0].terms[-1].prior.args["sigma"]
    mean_sd = parts_of(fit.model)[0].terms[2].prior.args["sigma"]
    sigma = np.exp(usual + effect)
    log_p = stats.norm.logpdf(gap, 0, 2**0.5 * sigma) + stats.t.logpdf(effect / prior, 3)
    log_p -= np.log(np.hypot(mean_sd, sigma / 2**0.5))
    probs = [0.1, 0.5, 0.9]
    found = np.interp(
        np.quantile(flat(fit, "sigma_rare"), probs), effect, special.softmax(log_p).cumsum()
    )
    np.testing.assert_allclose(found, probs, atol=0.04)

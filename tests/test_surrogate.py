"""The stand-in for the likelihood never costs accuracy."""

import numpy as np
import pandas as pd
import pytest
from helpers import brm, flat, growth_rows, linear_rows
from scipy import special, stats

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.engine import surrogate

ROWS = growth_rows(3000)
FORMULA = sas.bf("log(y) ~ s(age) + sex + (1|site)", "sigma ~ s(age)")


def assert_agree(fit, exact):
    # Degrees of freedom are estimated from all the draws together, so have a larger error.
    found, expected = (x.summary().filter(regex="(?<!_edf)$", axis=0) for x in (fit, exact))
    error = np.sqrt(1 / found.ess_bulk + 1 / expected.ess_bulk)
    assert ((found["mean"] - expected["mean"]).abs() / expected.sd / error).max() < 4.5
    width = (found.upper - found.lower) / (expected.upper - expected.lower)
    # A 95% interval's width has a relative error of about 1 / sqrt(ESS), or twice that if skewed.
    assert ((width - 1).abs() / np.sqrt(1 / found.ess_tail + 1 / expected.ess_tail)).max() < 7


def test_it_gives_the_exact_posterior_and_says_that_it_ran():
    fit, exact = brm(FORMULA, ROWS), brm(FORMULA, ROWS, surrogate=False)
    assert "from a surrogate" in repr(fit)
    assert "from the exact likelihood" in repr(exact)
    assert_agree(fit, exact)
    pd.testing.assert_frame_equal(
        brm(FORMULA, ROWS, cores=1).summary(), fit.summary(), check_exact=True
    )


def test_the_weights_undo_a_stand_in_that_is_off(monkeypatch):
    around = surrogate.Surrogate.around

    def shifted(exact, centre, steps, cores):
        found = around(exact, centre, steps, cores)
        form = found.form._replace(centre=centre + 0.7 * steps[0])
        return surrogate.Surrogate(exact, form, steps, cores)

    data = linear_rows(2000)
    exact = brm("log(y) ~ x", data, surrogate=False)
    monkeypatch.setattr(surrogate.Surrogate, "around", staticmethod(shifted))
    monkeypatch.setattr(surrogate, "_MOST_EXCESS", np.inf)
    fit = brm("log(y) ~ x", data)
    assert fit.idata.posterior.attrs["surrogate_share"] == pytest.approx(np.exp(-0.49), abs=0.12)
    assert fit.diagnostics.ess_bulk < 0.7 * exact.diagnostics.ess_bulk
    assert_agree(fit, exact)


def test_a_poor_stand_in_is_noticed():
    # Two rows say little about their own sigma, and what they say is far from quadratic.
    data = linear_rows(3000).assign(rare=np.arange(3000) < 2)
    formula = sas.bf("log(y) ~ x + rare", "sigma ~ rare")
    fit = brm(formula, data, family="gaussian")
    assert "from the exact likelihood" in repr(fit)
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

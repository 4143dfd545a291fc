import re

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.design.training import columns_of
from bambi_sas.engine.rows import TrainingRows


def brm(formula, data, **options):
    return sas.brm(formula, data, **{"random_seed": 1, "progressbar": False, **options})


def linear_rows(n=200, seed=0):
    """Rows whose y is positive, and whose share lies between 0 and 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = np.exp(1 + 0.3 * x + 0.3 * rng.normal(size=n))
    return pd.DataFrame(
        {
            "x": x,
            "f": rng.choice(["a", "b", "c"], n),
            "g": rng.choice(list("ABCDEFGH"), n),
            "base": rng.uniform(1, 2, n),
            "y": y,
            "share": y / (3 + y),
        }
    )


def growth_curve(age):
    return 3 + 0.3 * np.sin(age / 7)


def growth_rows(n=800, seed=0):
    rng = np.random.default_rng(seed)
    age, male, site = rng.uniform(20, 60, n), rng.integers(2, size=n), rng.integers(10, size=n)
    noise = 0.08 * np.sinh((np.arcsinh(rng.normal(size=n)) + 0.3) / 0.9)
    y = np.exp(growth_curve(age) + 0.1 * male + np.linspace(-0.15, 0.15, 10)[site] + noise)
    sites = [f"site {code}" for code in site]
    return pd.DataFrame({"age": age, "sex": np.array(["F", "M"])[male], "site": sites, "y": y})


def fit_at(formula, data, family="sinhasinh", draws=4, **values):
    """A fit whose every draw has the given coefficients. Group effects are zero unless given."""
    model = sas.Model(formula, data, family)
    design, posterior = parts_of(model)[0], xr.Dataset(coords={"chain": [0], "draw": range(draws)})
    for name, value in ({term.label: 0 for term in design.groups} | values).items():
        coords = {"chain": [0], "draw": range(draws)} | design.variables[name]
        posterior[name] = xr.DataArray(np.full([*map(len, coords.values())], value, float), coords)
    return sas.Fit(model, xr.DataTree.from_dict({"posterior": posterior}))


def flat(fit, name):
    """A variable's draws, with the chains joined."""
    values = fit.idata.posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def training_rows(formula, data, family="sinhasinh"):
    design, training = parts_of(sas.Model(formula, data, family))
    return TrainingRows(design, columns_of(design, training.frame), training.observed)


def assert_same_posterior(fit, exact):
    """Compare the shares of draws below three quantiles of every element, in Monte Carlo SEs."""
    # Degrees of freedom are estimated from all the draws together, so have a larger error.
    for name in (name for name in exact.idata.posterior if not name.endswith("_edf")):
        both = [x.idata.posterior[name].to_numpy() for x in (fit, exact)]
        both = [np.moveaxis(x.reshape(*x.shape[:2], -1)[..., :40], 2, 0) for x in both]
        limits = np.quantile(np.concatenate(both, 2), [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
        ours, theirs = ((x < limits).astype(float) for x in both)
        error = np.hypot(array_stats.mcse(ours), array_stats.mcse(theirs))
        assert np.abs((ours.mean(axis=(2, 3)) - theirs.mean(axis=(2, 3))) / error).max() < 4.8, name


def estimate(table):
    return table["estimate"].to_numpy()


def found_in(path, values):
    """Return which numbers and texts a file holds: in any array, or anywhere as text."""
    content, arrays = path.read_bytes(), []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: arrays.append(item[()]) if hasattr(item, "shape") else None)
    written = re.findall(rb"-?\d+\.\d+(?:e[-+]?\d+)?|\d{5,}", content)
    held = [np.ravel(x) for x in arrays if np.asarray(x).dtype.kind in "iuf"]
    held = np.unique(np.concatenate([np.array(written, dtype=float), *held]))

    def is_held(value):
        if isinstance(value, str):
            return value.encode() in content
        return np.ptp(np.searchsorted(held, np.sort(value * np.array([1 - 1e-12, 1 + 1e-12])))) > 0

    return [value for value in values if is_held(value)]

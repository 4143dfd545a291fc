"""Simulation-based calibration of the default sampler: ``sbc.py [SETS [FIRST_RUN]]``.

Parameters are drawn from a fixed prior, data from the parameters, and the model is fitted. If the
inference is right, the rank of each true value among its posterior draws is uniform.
"""

import logging
import sys
import warnings
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import bambi_sas as sas
from bambi_sas.bridge.model import prior_draws
from bambi_sas.response.families import FAMILIES

BINS = 10


def normal(sd: Any, **others: float) -> bmb.Prior:
    """Return a normal prior about 0."""
    return bmb.Prior("Normal", mu=0, sigma=sd, **others)


SHAPES = {"eps": normal(0.3), "delta": bmb.Prior("LogNormal", mu=0, sigma=0.2)}
HALF = bmb.Prior("HalfNormal", sigma=0.5)
# No prior is left to its default, which would depend on the data.
MODELS: dict[str, tuple[bmb.Formula, dict[str, Any]]] = {
    "linear distributional": (
        sas.bf("y ~ x", "sigma ~ x", "eps ~ x", "delta ~ x"),
        {
            name: {"common": normal(sd)}
            for name, sd in {"mu": 1, "sigma": 0.3, "eps": 0.3, "delta": 0.15}.items()
        },
    ),
    "log response": (
        sas.bf("log(y) ~ x", "sigma ~ x"),
        {"common": normal(1), "sigma": {"common": normal(0.3)}, **SHAPES},
    ),
    "smooth and groups": (
        sas.bf("y ~ s(x, k=10) + (1|g)"),
        {
            "Intercept": normal(1),
            "s(x, k=10)": normal(HALF, linear_sigma=1),
            "1|g": normal(HALF),
            "sigma": bmb.Prior("LogNormal", mu=-0.5, sigma=0.3),
            **SHAPES,
        },
    ),
    "correlated effects": (
        sas.bf("y ~ x + (x|p|g)", "sigma ~ (1|p|g)"),
        {
            **dict.fromkeys(("Intercept", "x"), normal(1)),
            **dict.fromkeys(("1|g", "x|g"), normal(HALF)),
            "sigma": {"Intercept": normal(0.3), "1|g": normal(bmb.Prior("HalfNormal", sigma=0.3))},
            **SHAPES,
        },
    ),
}
LINE = dict.fromkeys(("Intercept", "x"), normal(1)) | {
    "sigma": bmb.Prior("LogNormal", mu=-0.5, sigma=0.3),
    **SHAPES,
}
for kind in ("ar", "track"):
    times = {f"{kind}_time": bmb.Prior("LogNormal", mu=0, sigma=0.7)}
    MODELS[kind] = sas.bf(f"y ~ x + {kind}(x, gr=g)"), LINE | times
MODELS["people"] = (
    sas.bf("y ~ x + (x|g)"),
    {
        **LINE,
        **dict.fromkeys(("1|g", "x|g"), normal(bmb.Prior("LogNormal", mu=-0.5, sigma=0.3))),
    },
)
COUNTS = {"Intercept": bmb.Prior("Normal", mu=1, sigma=0.7), "x": normal(0.5)}
PRECISION, ZEROS = (
    bmb.Prior("LogNormal", mu=1.5, sigma=0.6),
    {"Intercept": bmb.Prior("Normal", mu=-1, sigma=0.5)},
)
RISING = "s(x, k=6, monotone='increasing')"
NO_SLOPE = {name: prior for name, prior in LINE.items() if name != "x"}
MODELS |= {
    "poisson": (sas.bf("exact(y) ~ x"), COUNTS),
    "negativebinomial": (
        sas.bf("exact(y) ~ x", "zi ~ 1"),
        COUNTS | {"alpha": PRECISION, "zi": ZEROS},
    ),
    "beta_binomial": (
        sas.bf("y | trials(n) ~ x", "hu ~ 1"),
        COUNTS | {"kappa": PRECISION, "hu": ZEROS},
    ),
    "beta": (
        sas.bf("exact(y) ~ x", "zoi ~ 1"),
        {"Intercept": normal(0.4), "x": normal(0.3), "zoi": ZEROS, "coi": ZEROS}
        | {"kappa": bmb.Prior("LogNormal", mu=2.5, sigma=0.4)},
    ),
    "monotone": (sas.bf(f"y ~ {RISING}"), NO_SLOPE | {RISING: normal(HALF, linear_sigma=1)}),
    "ordered": (sas.bf("y ~ mo(g)"), NO_SLOPE | {"mo(g)": normal(0.3)}),
}
# Models, rows and groups. With 2,000 rows the stand-in for the likelihood is in use, and with 400
# groups their effects are integrated out.
RUNS = [(name, 150, 10) for name in list(MODELS)[:4]] + [
    ("linear distributional", 2000, 10),
    ("smooth and groups", 2000, 10),
    ("smooth and groups", 2000, 400),
    ("people", 2000, 400),
    ("ar", 150, 30),
    ("track", 150, 30),
    *((name, rows, 5) for rows in (150, 2000) for name in list(MODELS)[-6:]),
]


def elements(posterior: xr.Dataset) -> np.ndarray:
    """Return draws by elements, with the variables in alphabetical order."""
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    # Degrees of freedom depend on the data, so they have no true value.
    # A level curve's trend is exactly zero, in many draws alike, so it has no rank.
    unranked = ("_edf", f"{RISING}_trend", f"{RISING}_sd")
    names = [name for name in sorted(posterior) if not name.endswith(unranked)]
    return np.hstack([posterior[name].values.reshape(count, -1) for name in names])


def calibrate(name: str, n: int, groups: int, count: int, seed: int) -> dict[str, float]:
    """Fit ``count`` simulated data sets and test each coefficient's ranks."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, n), "g": np.arange(n) % groups})
    (formula, priors), family = MODELS[name], name if name in FAMILIES else "sinhasinh"
    rows["n"], y = rng.integers(8, 40, n), rng.lognormal(size=n)
    y = y.round().clip(max=8) if FAMILIES[family].is_count else y / (1 + y) if name == "beta" else y
    model = sas.Model(formula, rows.assign(y=y), family, priors)
    drawn = prior_draws(model, count, rng)[1].as_arrays().as_dataset()
    truth = sas.Fit(model, xr.DataTree.from_dict({"posterior": drawn}))
    responses = truth.predict(random_seed=rng).to_numpy()[0]
    ranks, clean, by_stand_in = [], 0, 0
    for y, true in zip(responses, elements(truth.idata.posterior.to_dataset()), strict=True):
        fit = sas.brm(
            formula, rows.assign(y=y), family, priors=priors, random_seed=rng, progressbar=False
        )
        # 399 draws, far enough apart to be independent, give 400 possible ranks.
        draws = elements(fit.idata.posterior.to_dataset())[::10][:399]
        ranks.append((draws < true).sum(axis=0))
        clean += not fit.diagnostics.problems
        by_stand_in += "surrogate_share" in fit.idata.posterior.attrs
    bins = np.array(ranks) * BINS // 400
    p = [stats.chisquare(np.bincount(column, minlength=BINS)).pvalue for column in bins.T]
    return {
        "data sets": count,
        "clean fits": clean,
        "by the stand-in": by_stand_in,
        "coefficients": len(p),
        "least p": min(p),
        "Bonferroni p": min(1, min(p) * len(p)),
        "90% coverage": np.mean((np.array(ranks) >= 20) & (np.array(ranks) < 380)),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    size, first = (int(x) for x in [*sys.argv[1:], *(1000, 0)[len(sys.argv) - 1 :]])
    found = {
        f"{name}, {n} rows, {groups} groups": calibrate(name, n, groups, size, seed)
        for seed, (name, n, groups) in enumerate(RUNS[first:], 11 + first)
    }
    table = pd.DataFrame(found).T
    print(table.round(3).to_string())
    sys.exit(int(table["Bonferroni p"].min() < 0.01))

"""How commit 64231b4 wrote the files beside this one, and what it gave for every older file.

They pin format 2: never write them again. The tests import `OWN` and `answers`.
"""

import json
import warnings
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import pytensor.tensor as pt

import bambi_sas as sas

DATA = Path(__file__).parent.parent
OWN = {
    "bend": np.tanh,
    "asinh": sas.Transform(np.arcsinh, np.sinh, lambda y: -0.5 * np.log1p(y**2)),
    "softplus": bmb.Link(
        "softplus", lambda x: np.log(np.expm1(x)), lambda x: np.log1p(np.exp(x)), pt.softplus
    ),
}
HYPERPRIORS = {"mu": bmb.Prior("Normal", mu=0, sigma=1), "sigma": bmb.Prior("HalfNormal", sigma=1)}
# Each case's formulas, the options of its model, and whether its file holds the rows.
CASES = {
    "slopes": (["y ~ x + grade + (x|site) + (1|site:id)", "sigma ~ (1|site)"], {}, True),
    "shared": (["log(y) ~ s(z, k=6) + (x|site) + (1|id)"], {"family": "gaussian"}, False),
    "codings": (
        ["log_ratio(y, z) ~ S(grade) + T(f, ref='b') * center(x) + s(x, by=z, k=5) + C(site)"],
        {"family": "t", "priors": {"nu": 5}},
        False,
    ),
    "warped": (["log(y) ~ s(far, k=8) + bs(z, df=4)", "eps ~ far + s(far, k=6)"], {}, True),
    "hsgp": (["y ~ hsgp(x, m=5, c=1.5, by=f) + hsgp(x, z, m=3, c=2)"], {"family": "gamma"}, True),
    "own": (
        ["asinh(y) ~ bend(x) + I((x > 0) & (z < 2))", "sigma ~ z"],
        {"family": "gaussian", "link": {"sigma": OWN["softplus"]}, "extra_namespace": OWN},
        False,
    ),
    "priors": (
        ["y ~ x + grade + (1|site)"],
        {
            "family": "weibull",
            "priors": {
                "grade": bmb.Prior("Horseshoe"),
                "1|site": bmb.Prior("Normal", **HYPERPRIORS),
            },
        },
        True,
    ),
    "traces": (["censored(log(trace), status) ~ x", "hu ~ 1"], {"family": "gaussian"}, True),
    "brackets": (["censored(log(low), high, kind) ~ x"], {"family": "gaussian"}, True),
    "truncated": (["truncated(fine, lb=least, ub=900) ~ x"], {"family": "gaussian"}, True),
    "scores": (["bounded(rounded(score, 1), lb=1, ub=6) ~ x + (1|site)"], {}, False),
    "root": (["sqrt(y) ~ x + (1|site)"], {}, False),
    "shifted": (["log1p(y) ~ x"], {"family": "gaussian"}, False),
    "adapted": (["y ~ x + (x|p|site)"], {"family": "bccg"}, True),
}


def rows():
    rng, row = np.random.default_rng(5), np.arange(120)
    x, z, site = rng.normal(size=120), rng.uniform(1, 3, 120), row % 4
    far = rng.lognormal(0, 2, 120)
    y = np.exp(0.6 + 0.3 * x + 0.1 * site + 0.2 * np.log(far) + 0.2 * rng.normal(size=120))
    trace, fine = y * (row % 5 > 0), np.round(10 * y)
    is_trace = (trace > 0) & (trace < 1.5)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "far": far,
            "f": np.array(["a", "b"])[row // 4 % 2],
            "grade": pd.Categorical.from_codes(row % 3, ["low", "mid", "high"]),
            "site": site,
            "id": row // 8,
            "y": y,
            "trace": np.where(is_trace, 1.5, trace),
            "status": np.where(is_trace, "left", "none"),
            "low": np.floor(y),
            "high": np.floor(y) + 1,
            "kind": "interval",
            "fine": np.maximum(fine, 8 + row % 3),
            "least": 8 + row % 3,
            "score": np.clip(np.round(y), 1, 6),
        }
    )


def answers(fit, new):
    """Return what a fit gives for some rows, integrating over the groups that it doesn't know."""
    options = {"new_groups": "population"}
    return {
        "log_score": fit.log_score(new, **options).tolist(),
        "zscores": fit.zscores(new, **options)["estimate"].tolist(),
        "centiles": fit.centiles(new, [0.03, 0.5, 0.9], **options)["estimate"].tolist(),
        "params": fit.params(new, **options)["estimate"].tolist(),
        "coefficients": fit.summary()["mean"].tolist(),
    }


def pinned(path, new, groups):
    fit, strangers = sas.load(path, OWN), new.drop(columns=groups)
    fit = fit["z"] if isinstance(fit, sas.Fits) else fit
    found = {"new": new.to_dict("list"), "groups": groups, "model": str(fit.model)}
    return found | {"known": answers(fit, new), "population": answers(fit, strangers)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data, expected = rows(), {}
    for name, (formulas, options, has_rows) in CASES.items():
        model = sas.Model(sas.bf(*formulas), data, **options)
        if name == "slopes":
            model.set_alias({"mu": {"x": "slope", "x|site": "tilt", "sigma": "tau"}})
        fit = sas.Fit(model, model.fit(10, chains=2, random_seed=1, progressbar=False))
        if name == "adapted":
            fit = fit.adapt(data[:8].assign(site=[0, 9] * 4, y=data.y[:8] * 1.01))
        fit.save(path := DATA / "release_0_2" / f"{name}.nc", data=has_rows)
        groups = [] if name == "codings" else ["site", "id"]
        expected[f"release_0_2/{name}.nc"] = pinned(path, data[:7], groups)
    older = json.loads((DATA / "version_2" / "expected.json").read_text())
    for name in older["log_scores"]:
        new = pd.DataFrame(older["new"])
        expected[f"version_2/{name}"] = pinned(DATA / "version_2" / name, new, ["site", "id"])
    oldest = json.loads((DATA / "version_1" / "expected.json").read_text())
    for name in ("groups", "misread", "adapted"):
        path, new = DATA / "version_1" / f"{name}.nc", pd.DataFrame(oldest[name]["new"])
        expected[f"version_1/{name}.nc"] = pinned(path, new, ["site", "ward"])
    (DATA / "release_0_2" / "expected.json").write_text(json.dumps(expected) + "\n")

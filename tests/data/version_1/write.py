"""How these files were written, by commit 25de061. They pin format 1: never write them again."""

import json
import warnings
from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd

import bambi_sas as sas

FOLDER = Path(__file__).parent
rng = np.random.default_rng(11)
x, z, site = rng.normal(size=72), rng.uniform(1, 3, 72), np.arange(72) % 3
latent = 1 + 0.4 * x + 0.2 * site + 0.4 * rng.normal(size=72)
ROWS = pd.DataFrame(
    {
        "x": x,
        "z": z,
        "dose": np.resize([0.5, 1.5, 4.0, 4.0], 72),
        "grade": pd.Categorical(
            rng.choice(["low", "mid", "high"], 72), ["low", "mid", "high"], True
        ),
        "sex": rng.choice(["F", "M"], 72),
        "site": site,
        "ward": [f"w{code}" for code in 2 * site + rng.integers(2, size=72)],
        "y": np.exp(latent),
        "count": np.round(np.maximum(2 * latent - 1, 0)),
        "small": np.maximum(latent - 0.8, 0.05) ** 2,
        "status": np.where(latent < 0.85, "left", "none"),
        "w": np.resize([1.0, 2.0, 0.5, 0.0], 72),
    },
    index=pd.Index([f"p{row}" for row in range(72)], name="id"),
)
CASES = {
    "smooths": (["log(y) ~ s(x, k=6, by=grade) + s(z, k=4, by=dose)", "sigma ~ s(z, k=5)"], {}),
    "groups": (
        ["y ~ x + (x|site) + (0 + sex + grade|ward)", "sigma ~ (1|site)"],
        {"priors": {"delta": 1, "x|site_sigma": bmb.Prior("Exponential", lam=3)}},
    ),
    "transforms": (
        [
            'log(y) ~ bs(x, df=5) + poly(z, 2) + T(grade, ref="mid") + offset(z / 10)',
            "sigma ~ scale(x) + center(z) + C(site, Sum)",
        ],
        {"family": "gaussian"},
    ),
    "misread": (
        ["y ~ I(-x**2) + x*z + z:x + I((x - 1) * z) + sex:grade", "sigma ~ x + 1|site"],
        {"family": "t"},
    ),
    "censored": (["censored(sqrt(small), status) ~ x"], {"family": "gaussian"}),
    "counts": (["weighted(count, w) ~ x + grade"], {"family": "gaussian"}),
    "truncated": (["truncated(y, lb=0.2) ~ 0 + sex"], {"family": "gamma", "auto_scale": False}),
    "hsgp": (["y ~ hsgp(x, m=5, c=1.5, by=sex) + hsgp(z, m=4, c=2)"], {"family": "gaussian"}),
    "adapted": (["log(y) ~ x + (1|site) + (1|site:ward)"], {}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    expected = {}
    for name, (formulas, options) in CASES.items():
        model = sas.Model(sas.bf(*formulas), ROWS, **options)
        if name == "groups":
            model.set_alias({"mu": {"x": "slope", "x|site": "tilt", "sigma": "tau"}})
        fit = sas.Fit(model, model.fit(10, chains=2, random_seed=1, progressbar=False))
        new = ROWS[:4].assign(x=[-4, -0.3, 0.4, 5])
        if name == "adapted":
            new = new.assign(site=7, ward="w9")
            fit = fit.adapt(ROWS[:9].assign(site=7, ward="w9"))
        fit.save(FOLDER / f"{name}.nc")
        (log_likelihood,) = fit.idata.log_likelihood.values()
        expected[name] = {
            "new": new.to_dict("list"),
            "centiles": fit.centiles(new, [0.1, 0.8], summary=False)[0, :2].values.tolist(),
            "log_likelihood": log_likelihood[1, 0].values.tolist(),
            "means": fit.summary()["mean"].to_dict(),
            "printed": str(fit.model),
        }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")

"""Wrote the files beside it, in format 2. They must keep opening, so don't run it again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bambi_sas as sas

FOLDER = Path(__file__).parent
MODELS = {
    "smooths": (
        ["log(y) ~ s(x, by=f, k=8) + t2(x, z, k=4)", "sigma ~ s(z, period=1, k=5) + poly(x, 2)"],
        "sinhasinh",
    ),
    "groups": (["y ~ bs(x, df=4) + (z|p|site) + (1|id)", "sigma ~ scale(z) + (1|p|site)"], "bct"),
    "recorded": (["weighted(log(count), w) ~ f + offset(z)", "hu ~ x"], "gaussian"),
}


def rows(n, seed):
    rng, row = np.random.default_rng(seed), np.arange(n)
    x, z = rng.lognormal(0, 1.5, n), rng.uniform(size=n)
    y = np.exp(0.3 * np.log(x) + z + rng.normal(0, 0.2, n))
    labels = {"f": np.array(["a", "b"])[row % 2], "site": row % 5, "id": row // 4}
    return pd.DataFrame(
        {"x": x, "z": z, "y": y, "count": y.round() * (row % 3 > 0), "w": 1 + row % 2, **labels}
    )


if __name__ == "__main__":
    options = {"chains": 2, "draws": 10, "random_seed": 1, "progressbar": False}
    data = rows(120, 0)
    new, expected = data[:6].assign(id=-1), {}
    for name, (formulas, family) in MODELS.items():
        fit = sas.brm(sas.bf(*formulas), data, family, **options)
        fit.save(FOLDER / f"{name}.nc", data=name == "recorded")
        expected[f"{name}.nc"] = fit.log_score(new, new_groups="typical").tolist()
    fits = sas.fit_many("v ~ x + (1|site)", data, ["y", "z"], **options)
    fits.save(FOLDER / "many.zip")
    expected["many.zip"] = fits["z"].log_score(new).tolist()
    found = {"new": new.to_dict("list"), "log_scores": expected}
    (FOLDER / "expected.json").write_text(json.dumps(found))

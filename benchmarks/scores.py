"""Accuracy beside gamlss and mgcv: ``python benchmarks/scores.py FOLDER [SEED]``.

Each CSV file in FOLDER has x, y, and the peers' log densities of the rows that they held out, as
``peers.R`` writes them. Ours has smooths on all four parameters, and is the best of three by LOO.
"""

import sys
from pathlib import Path
from typing import Any

import cases
import numpy as np
import pandas as pd

MODELS = {"y": ("y", "sinhasinh"), "log(y)": ("log(y)", "sinhasinh"), "bct": ("y", "bct")}
# How x is drawn, the true curve, and the least error that any fixed penalty gave.
SKEWED_X = {
    "lognormal(0, 2), log x": (lambda rng: rng.lognormal(0, 2, 600), np.log, 0.33),
    "crowded at 0, growth": (
        lambda rng: 90 * rng.uniform(size=600) ** 3,
        lambda x: 3 * (1 - np.exp(-2 * x)) + 1.5 * (1 - np.exp(-x / 6)),
        0.16,
    ),
    "normal, sin 2x": (lambda rng: rng.normal(size=600), lambda x: np.sin(2 * x), 0.15),
    "exponential, sin 2x": (lambda rng: rng.exponential(size=600), lambda x: np.sin(2 * x), 0.25),
    "lognormal(0, 0.8), x squared": (lambda rng: rng.lognormal(0, 0.8, 600), np.square, 0.11),
}


def held_out(data: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Score the rows that the peers held out: every third, and each third in small data."""
    scores, clean, seconds = pd.Series(np.nan, data.index), [], 0.0
    chosen = []
    for fold in range(1 if len(data) > 1000 else 3):
        is_out, fits = data.index % 3 == fold, {}
        for name, (left, family) in MODELS.items():
            formulas = cases.on_all(left, "s(x)", family)
            fits[name], took = cases.timed(
                lambda f=formulas, k=family, out=is_out: cases.brm(
                    f, data[~out], k, random_seed=seed
                )
            )
            clean.append(not fits[name].diagnostics.problems)
            seconds += took
        chosen.append(max(fits, key=lambda name, fits=fits: fits[name].loo().elpd))
        scores[is_out] = fits[chosen[-1]].log_score(data[is_out])
    found = {"rows": len(data), "clean": f"{sum(clean)} of {len(clean)}"}
    found |= {"seconds a fit": seconds / len(clean), "best": ", ".join(chosen)}
    for peer in ("gamlss", "mgcv"):
        gaps = (scores - data[peer]).replace(np.inf, np.nan)
        found |= {f"less {peer}": gaps.mean(), f"SE {peer}": gaps.sem()}
    return found


def curve_error(draw: Any, curve: Any, seed: int) -> float:
    """Return the RMS error of a fitted curve, over the noise's SD."""
    rng = np.random.default_rng(seed)
    x = draw(rng)
    data = pd.DataFrame({"x": x, "y": rng.normal(curve(x), 0.3)})
    fitted = cases.brm(["y ~ s(x)"], data, "gaussian").mean().estimate
    return float(np.sqrt(np.mean((fitted - curve(x)) ** 2)) / 0.3)


if __name__ == "__main__":
    cases.quiet()
    seed = int(sys.argv[2]) if sys.argv[2:] else 11
    errors = {
        name: {"error": np.mean([curve_error(*x[:2], seed + i) for i in range(10)]), "fixed": x[2]}
        for name, x in SKEWED_X.items()
    }
    cases.show("A smooth of a skewed x", errors)
    files = sorted(Path(sys.argv[1]).glob("*.csv"))
    cases.show("Held-out rows", {f.stem: held_out(pd.read_csv(f), seed) for f in files}, 3)

"""Time the families with masses and the monotone terms, and judge them: ``counts.py PART``."""

import argparse

import numpy as np
import pandas as pd
from cases import brm, quiet, show, timed
from scipy import special

MONOTONE = "s(x, monotone='increasing')"
CURVES = {
    "line": lambda x: x,
    "plateau": lambda x: 2 * np.minimum(x, 0.5),
    "step": lambda x: np.clip(5 * x - 2, 0, 1),
    "level": lambda x: 0 * x,
}


def simulated(rows: int, seed: int) -> pd.DataFrame:
    """Return a response of each kind, along the same curve."""
    rng = np.random.default_rng(seed)
    x, f, trials = rng.uniform(size=rows), rng.integers(2, size=rows), rng.integers(20, 700, rows)
    eta, chance = np.sin(2 * x) + 0.3 * f, rng.uniform(size=rows)
    mean, share = np.exp(1 + eta), special.expit(eta - 0.5)
    spread, proportion = rng.poisson(rng.gamma(2, mean / 2)), rng.beta(8 * share, 8 - 8 * share)
    return pd.DataFrame({"x": x, "f": f, "n": trials, "level": (6 * x).astype(int)}).assign(
        y=eta + rng.normal(0, 0.3, rows),
        even=rng.poisson(mean),
        spread=spread,
        zeros=spread * (chance > 0.25),
        score=rng.binomial(trials, proportion),
        cover=np.select([chance < 0.15, chance > 0.95], [0.0, 1.0], proportion),
    )


def speed(seed: int) -> None:
    """Time each against the sinh-arcsinh with the same terms, as medians of three data sets."""
    cases = {
        "poisson": ("even", "poisson", []),
        "negative binomial": ("spread", "negativebinomial", []),
        "with zi": ("zeros", "negativebinomial", ["zi ~ f"]),
        "with hu": ("zeros", "negativebinomial", ["hu ~ f"]),
        "beta-binomial": ("score | trials(n)", "beta_binomial", []),
        "beta with zoi": ("cover", "beta", ["zoi ~ f"]),
    }
    for rows in (500, 50_000):
        sets, found = [simulated(rows, seed + turn) for turn in range(3)], {}
        for right in ("x + f", "s(x) + f"):
            models = {
                n: ([f"{y} ~ {right}", *more], family) for n, (y, family, more) in cases.items()
            }
            own = "mo(level)" if right == "x + f" else MONOTONE
            models = {"plain": ([f"y ~ {right}"], "sinhasinh"), **models}
            models["monotone"] = [f"y ~ {own} + f"], "sinhasinh"
            runs = {
                name: [timed(lambda x=x, m=model: brm(m[0], x, m[1])) for x in sets]
                for name, model in models.items()
            }
            seconds = {name: np.median([run[1] for run in each]) for name, each in runs.items()}
            for name, each in runs.items():
                found.setdefault(name, {})[right] = seconds[name] / seconds["plain"]
                found[name][f"{right}, clean"] = sum(
                    not fit.diagnostics.problems for fit, _ in each
                )
            found["plain"][right] = seconds["plain"]
        show(f"{rows} rows: the plain fit's seconds, and ratios to it", found)


def plateaus(seed: int, runs: int = 60) -> None:
    """Show how often a monotone curve's 95% intervals cover, and how far its level parts rise."""
    grid, found = pd.DataFrame({"x": np.linspace(0.02, 0.98, 25)}), {}
    for name, curve in CURVES.items():
        rows = []
        for turn in range(runs):
            rng = np.random.default_rng([seed, turn])
            data = pd.DataFrame({"x": (x := rng.uniform(size=500)), "y": rng.normal(curve(x), 0.3)})
            fit = brm([f"y ~ {MONOTONE}"], data, "gaussian")
            table, last = fit.mean(grid), fit.effects({"x": [0.7, 0.95]}, grid[:1]).iloc[0]
            rise = np.diff(curve(np.array([0.7, 0.95]))).item()
            rows.append(
                {
                    "cover": curve(grid.x).between(table["lower"], table["upper"]).mean(),
                    "cover of the last rise": last["lower"] - 1e-9 <= rise <= last["upper"],
                    "its error": last["estimate"] - rise,
                    "clean": not fit.diagnostics.problems,
                }
            )
        found[name] = pd.DataFrame(rows).mean().to_dict()
    show("Monotone curves", found, 3)


if __name__ == "__main__":
    parts = {"speed": speed, "plateaus": plateaus}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seed", type=int, default=2027)
    quiet()
    parts[(options := parser.parse_args()).part](options.seed)

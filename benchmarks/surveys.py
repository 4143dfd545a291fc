"""Judge ``surveyed()`` against the truth, and time it and imputations: ``surveys.py PART``."""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from cases import brm, quiet, show, timed
from scipy import special

# In every population y is 1 + x / 2 plus a standard normal, of which clusters may share a part.
SLOPE, AT = 0.5, 1.0
CENTILE = 1 + SLOPE * AT + special.ndtri(0.97)
type Rng = np.random.Generator


def informative(rng: Rng, rows: int = 1500) -> pd.DataFrame:
    """Return rows from three strata, whose chances of being sampled depend on y itself."""
    x, error = rng.normal(size=(2, 12 * rows))
    stratum = rng.integers(3, size=len(x))
    chance = special.expit(0.7 * error + 0.4 * x * error) * (1 + stratum) / 12
    data = pd.DataFrame({"x": x, "y": 1 + SLOPE * x + error, "w": 1 / chance, "h": stratum})
    return data[rng.uniform(size=len(x)) < chance].assign(psu=lambda d: np.arange(len(d)))


def clustered(
    rng: Rng, sizes: np.ndarray, strata: int, between: float, shared: float = 0.15
) -> pd.DataFrame:
    """Return clusters that hold the share ``between`` of x's variance, and ``shared`` of y's."""
    psu = np.repeat(np.arange(len(sizes)), sizes)
    coarse, fine = rng.normal(size=(3, len(sizes)))[:, psu], rng.normal(size=(3, len(psu)))
    x, error, log_w = (
        np.sqrt(share) * a + np.sqrt(1 - share) * b
        for share, a, b in zip((between, shared, 0.3), coarse, fine, strict=True)
    )
    found = {"x": x, "y": 1 + SLOPE * x + error, "w": 900 * np.exp(0.6 * log_w)}
    return pd.DataFrame(found | {"h": psu % strata, "psu": psu // strata})


def people(rng: Rng, count: int = 300, visits: int = 4) -> pd.DataFrame:
    """Return the visits of people whose chances of being sampled depend on their own level."""
    levels = rng.normal(size=8 * count)
    chance = special.expit(levels) / 4
    chosen = np.flatnonzero(rng.uniform(size=len(levels)) < chance).repeat(visits)
    x, error = rng.normal(size=(2, len(chosen)))
    y = 1 + SLOPE * x + 0.8 * levels[chosen] + 0.6 * error
    return pd.DataFrame({"x": x, "y": y, "w": 1 / chance[chosen], "h": 0, "psu": chosen})


DESIGNS: dict[str, Callable[[Rng], pd.DataFrame]] = {
    "informative weights, 3 strata": informative,
    "16 uneven clusters": lambda rng: clustered(rng, rng.integers(15, 70, 16), 1, 0.3),
    "15 strata of 2 clusters": lambda rng: clustered(rng, rng.integers(30, 90, 30), 15, 0.3),
    "40 clusters, each with one x": lambda rng: clustered(rng, rng.integers(15, 45, 40), 1, 1.0),
    "informative weights of people": people,
}
LEFT = "surveyed(y, w, cluster=psu, strata=h)"


def _simulated(one: Callable[[str, int], dict], runs: int, only: str) -> dict:
    jobs = [(name, seed) for name in DESIGNS if only in name for seed in range(runs)]
    with ThreadPoolExecutor(2) as pool:
        rows = pool.map(lambda job: {"design": job[0], **one(*job)}, jobs)
        return pd.DataFrame(rows).groupby("design", sort=False).mean().to_dict("index")


def coverage(options: argparse.Namespace) -> None:
    """Show how often 95% intervals hold the slope and the 97th centile."""

    def one(name: str, seed: int) -> dict:
        data = DESIGNS[name](np.random.default_rng([options.seed, seed]))
        formula = f"{LEFT} ~ {options.terms}" + " + (1|psu)" * ("people" in name)
        fit = brm([formula], data, family=options.family, random_seed=seed, cores=1, draws=500)
        grid = pd.DataFrame({"x": [AT]})
        slope = fit.effects({"x": [-0.5, 0.5]}, grid, "median", new_groups="typical").iloc[0]
        low, centile = fit.centiles(grid, [0.03, 0.97], new_groups="population").to_dict("records")
        return {
            "slope": slope["lower"] < SLOPE < slope["upper"],
            "97th centile": centile["lower"] < CENTILE < centile["upper"],
            "its bias": centile["estimate"] - CENTILE,
            "3rd centile": low["lower"] < CENTILE + 2 * special.ndtri(0.03) < low["upper"],
        }

    show("Cover", _simulated(one, options.runs, options.only), 3)


def wiggles(options: argparse.Namespace) -> None:
    """Show the degrees of freedom of a curve whose truth is flat."""

    def one(name: str, seed: int) -> dict:
        data = DESIGNS[name](np.random.default_rng([options.seed, seed]))
        data = data.assign(y=data.y - SLOPE * data.x, even=data.w / data.w.mean())
        lefts = {"unweighted": "y", "surveyed": LEFT, "weights of mean 1": "counted(y, even)"}
        right = "s(x)" + " + (1|psu)" * ("people" in name)
        fits = {
            way: brm([f"{left} ~ {right}"], data, family=options.family, cores=1, draws=500)
            for way, left in lefts.items()
        }
        return {way: float(fit.idata.posterior["s(x)_edf"].mean()) for way, fit in fits.items()}

    show("Degrees of freedom", _simulated(one, options.runs, options.only))


def speed(options: argparse.Namespace) -> None:
    """Time surveyed fits against plain ones, and twenty imputations against one fit."""
    rng, found = np.random.default_rng(options.seed), {}
    for rows in (2000, 100_000):
        data = clustered(rng, np.full(rows // 50, 50), 10, 0.1)
        data = data.assign(f=rng.choice(list("abc"), rows), id=np.arange(rows) // 5)
        data = data.assign(own=data.w.groupby(data.id).transform("first"))
        data["z"] = data.y + rng.normal(size=rows)[data.id]
        for name, plain, left, right in (
            ("line, clusters", "y", LEFT, ["x + f"]),
            ("line, rows", "y", "surveyed(y, w)", ["x + f"]),
            ("smooths, clusters", "y", LEFT, ["s(x) + f", "sigma ~ s(x)"]),
            ("smooths, rows", "y", "surveyed(y, w)", ["s(x) + f", "sigma ~ s(x)"]),
            ("people", "z", "surveyed(z, own)", ["x + f + (1|id)"]),
        ):
            pair = [[f"{each} ~ {right[0]}", *right[1:]] for each in (plain, left)]
            seeds = range(1 if rows > 2000 and name == "people" else 5)
            times = [[_seconds(formulas, data, seed) for formulas in pair] for seed in seeds]
            alone, surveyed = np.median(times, axis=0)
            found[f"{rows}, {name}"] = {"plain": alone, "ratio": surveyed / alone}
        if rows == 2000:
            copies = [data.assign(x=data.x + rng.normal(0, 0.1, rows)) for _ in range(20)]
            *each, pooled = (_seconds(["y ~ s(x) + f"], x, 0) for x in (*copies, copies))
            found["20 imputations"] = {"plain": sum(each), "ratio": pooled / sum(each)}
    show("Seconds", found)


def _seconds(formulas: list[str], data: object, seed: int) -> float:
    return timed(lambda: brm(formulas, data, random_seed=seed))[1]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, wiggles, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--family", default="gaussian")
    parser.add_argument("--terms", default="x")
    parser.add_argument("--only", default="", help="a word of the designs to run")
    quiet()
    parts[(chosen := parser.parse_args()).part](chosen)

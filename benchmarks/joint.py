"""How often `Fits.joint` flags people that it has not seen: python benchmarks/joint.py CSV [SEED].

CSV is fcon1000.csv, which is under the GPL and so is not shipped. Each line gives the number
scored, the shares beyond the 5% and the 1% level, and the first's range between splits.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

import bambi_sas as sas

type Cases = Iterator[tuple[str, pd.DataFrame]]

SPLITS = 5
QUIET = {"progressbar": False}


def fitted(formula: str, rows: pd.DataFrame, outcomes: list[str]) -> sas.Fits:
    """Fit quickly."""
    options = {"dropna": True, "random_seed": 1, "chains": 2, "draws": 500}
    return sas.fit_many(formula, rows, outcomes, **options, **QUIET)


def with_gaps(rows: pd.DataFrame, outcomes: list[str], rng: np.random.Generator) -> pd.DataFrame:
    """Remove 30% of the values."""
    return rows.assign(**rows[outcomes].mask(rng.random((len(rows), len(outcomes))) < 0.3))


def brains(data: pd.DataFrame, rng: np.random.Generator) -> Cases:
    """Yield each case's name and its held-out people's scores, for one split."""
    outcomes = [name for name in data.columns[3:] if (data[name] > 0).all()]
    data, formula = data.sample(frac=1, random_state=rng), "log(y) ~ s(age) + sex + (1|site)"
    is_new = data.site.isin(rng.choice(data.site.unique(), 5, replace=False))
    clinics, known = data[is_new], data[~is_new]
    train, test = known[: 2 * len(known) // 3], known[2 * len(known) // 3 :]
    test = test[test.site.isin(train.site)]
    fits = fitted(formula, train, outcomes)
    yield "known sites", fits.joint(test, **QUIET)
    yield "30% missing in new rows", fits.joint(with_gaps(test, outcomes, rng), **QUIET)
    yield "only the thicknesses", fits.joint(test, [x for x in outcomes if "thick" in x], **QUIET)
    yield "new sites", fits.joint(clinics, new_groups="population", **QUIET)
    adapted = fits.adapt(clinics[::2], **QUIET)
    yield "adapted sites", adapted.joint(clinics[1::2], new_groups="population", **QUIET)
    fits = fitted(formula, with_gaps(train, outcomes, rng), outcomes)
    yield "30% missing in both", fits.joint(with_gaps(test, outcomes, rng), **QUIET)
    yield "30% missing in training", fits.joint(test, **QUIET)
    for start in range(0, 80, 20):
        fits = fitted("log(y) ~ age + sex", data[start : start + 20], outcomes)
        yield f"20 people, {len(outcomes)} outcomes", fits.joint(data[80:], **QUIET)


def simulated(rng: np.random.Generator, people: int = 50, count: int = 100) -> Cases:
    """Do the same for five factors, and a multivariate t with 8 degrees of freedom."""
    size, outcomes = people + 1000, [f"y{index}" for index in range(count)]
    y = rng.normal(size=(size, 5)) @ rng.normal(0, 0.5, (5, count)) + rng.normal(size=(size, count))
    age = rng.uniform(-1, 1, (size, 1))
    for name, scale in {"normal": 1, "t": np.sqrt(8 / rng.chisquare(8, (size, 1)))}.items():
        data = pd.DataFrame(age + scale * y, columns=outcomes).assign(age=age)
        found = fitted("y ~ age", data[:people], outcomes).joint(data[people:], **QUIET)
        yield f"{name}, {people} people, {count} outcomes", found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data, first = pd.read_csv(sys.argv[1]), int([*sys.argv, 0][2])
    scores = defaultdict(list)
    for rng in map(np.random.default_rng, range(first, first + SPLITS)):
        for name, table in (*brains(data, rng), *simulated(rng)):
            scores[name].append(special.ndtr(-table.z.to_numpy()))
    for name, splits in scores.items():
        tails, each = np.concatenate(splits), [np.mean(x < 0.05) for x in splits]
        print(
            f"{name:32} {len(tails):5} {np.mean(tails < 0.05):6.1%} {np.mean(tails < 0.01):6.1%}"
            f"  ({min(each):.1%} to {max(each):.1%})"
        )

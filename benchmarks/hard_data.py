"""Fit awkward data under the default settings: ``python benchmarks/hard_data.py [FIRST_SEED]``.

A fit is clean if it has no divergence, R-hat <= 1.01 and ESS >= 400. Every other fit must warn.
"""

import itertools
import logging
import sys
import warnings

import numpy as np
import pandas as pd

import bambi_sas as sas

SIZES = (15, 50, 300, 5000)
NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
    "one gross outlier": lambda rng, n: np.append(rng.normal(size=n - 1), 1000),
    "R2 of 0.9999": lambda rng, n: rng.normal(0, 0.02, n),
    "high leverage": lambda rng, n: rng.normal(size=n),
}
FORMULAS = (sas.bf("y ~ x"), sas.bf("y ~ x", "sigma ~ x"))
REPEATS = 3


def main(first_seed: int) -> None:
    """Print the share of clean fits, and fail if it is too low or a bad fit was silent."""
    logging.getLogger("bambi_sas").setLevel(logging.ERROR)
    results = []
    cases = itertools.product(NOISES, SIZES, FORMULAS, range(REPEATS))
    for seed, (noise, n, formula, _) in enumerate(cases, first_seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=n)
        if noise == "high leverage":
            x[0] = 50
        data = pd.DataFrame({"x": x, "y": 1 + 2 * x + NOISES[noise](rng, n)})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = sas.brm(formula, data, random_seed=seed, progressbar=False)
        said = " ".join(str(warning.message) for warning in caught)
        results.append((noise, n, not fit.diagnostics.problems, said))
        if said:
            print(f"{noise}, {n} rows, {formula}: {said}")
    table = pd.DataFrame(results, columns=["noise", "rows", "clean", "warning"])
    print(table.pivot_table("clean", "noise", "rows", "sum", sort=False).to_string())
    silent = int((~table["clean"] & (table["warning"] == "")).sum())
    print(f"{table['clean'].sum()} of {len(table)} fits clean; {silent} unclean without a warning")
    sys.exit(int(table["clean"].mean() < 0.98 or silent > 0))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)

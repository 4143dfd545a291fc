"""Time every family under every recording, for the fit and each method: ``corners.py ROWS``.

Each figure is the best of two, so it leaves out compiling. It is shown beside that of the same
family with exact values.
"""

import argparse
from collections.abc import Callable
from typing import Any

import cases
import numpy as np
import pandas as pd
from cases import brm, show, timed

import bambi_sas as sas
from bambi_sas.response.families import FAMILIES

# Each recording's left side, and any other formula.
RECORDINGS = {
    "exact": ["exact(y)"],
    "censored": ["censored(low, status)"],
    "bounded": ["bounded(low, lb=0.2)"],
    "truncated": ["truncated(y, lb=0.01)"],
    "hurdle": ["spent", "hu ~ a"],
    "rounded": ["rounded(fine, 0.02)"],
    "coarse": ["rounded(coarse, 0.1)"],
}
METHODS: dict[str, Callable[[sas.Fit, pd.DataFrame], Any]] = {
    **{
        name: getattr(sas.Fit, name)
        for name in ("mean", "centiles", "zscores", "predict", "log_score", "evaluate")
    },
    "averages": lambda fit, rows: fit.averages(data=rows, of=["mean", "sd", 0.5]),
}


def proportions(n: int) -> pd.DataFrame:
    """Return values that every family allows, recorded in each way. A tenth are low, or zero."""
    rng = np.random.default_rng(cases.SEED)
    a, b = rng.normal(size=(2, n))
    mean = 1 / (1 + np.exp(0.5 - 0.3 * a + 0.2 * b))
    y = np.clip(rng.beta(12 * mean, 12 * (1 - mean)), 0.051, 0.949)
    y += rng.uniform(0, 1e-3, n)
    low = {"low": np.maximum(y, 0.2), "status": np.where(y < 0.2, "left", "none")}
    grids = {"fine": (50 * y).round() / 50, "coarse": y.round(1)}
    return pd.DataFrame(
        {"a": a, "b": b, "y": y, "spent": y * (np.arange(n) % 10 > 0), **low, **grids}
    )


def seconds(family: str, recording: str, data: pd.DataFrame, scored: int) -> dict[str, float]:
    """Time a fit, and each method on the first ``scored`` rows."""
    left, *others = RECORDINGS[recording]
    others += [f"{name} ~ a" for name in list(FAMILIES[family].roles)[1:2]]

    def best(call: Callable[[], Any]) -> float:
        return min(timed(call)[1] for _ in range(2))

    def fitted() -> sas.Fit:
        return brm([f"{left} ~ a + b", *others], data, family)

    fit, rows = fitted(), data[:scored]
    found = {"fit": timed(fitted)[1]}
    return found | {name: best(lambda f=call: f(fit, rows)) for name, call in METHODS.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--scored", type=int, default=250, help="the rows that methods are given")
    parser.add_argument(
        "--families", nargs="*", default=[n for n in FAMILIES if not FAMILIES[n].recording]
    )
    parser.add_argument("--recordings", nargs="*", default=list(RECORDINGS)[1:])
    options = parser.parse_args()
    cases.quiet()
    data = proportions(options.rows)
    for family in options.families:
        plain = pd.Series(seconds(family, "exact", data, options.scored))
        ratios = {
            recording: pd.Series(seconds(family, recording, data, options.scored)) / plain
            for recording in options.recordings
        }
        show(f"{family}: ms when exact, and then ratios", {"exact": 1e3 * plain} | ratios, 1)

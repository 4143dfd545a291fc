"""Rows and formulas that several benchmarks share."""

import logging
import os
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import bambi_sas as sas

SEED = int(os.environ.get("BENCHMARK_SEED", "11"))
COHORT = ["y ~ s(age, by=sex) + (1|site)", "sigma ~ s(age) + sex + (1|site)", "eps ~ s(age)"]


def on_all(response: str, terms: str, family: str = "sinhasinh") -> list[str]:
    """Return formulas with the same terms for each of four parameters."""
    others = ("nu", "tau") if family == "bct" else ("eps", "delta")
    return [f"{left} ~ {terms}" for left in (response, "sigma", *others)]


def skewed(rng: np.random.Generator, eps: Any, delta: float, n: int) -> np.ndarray:
    """Return sinh-arcsinh noise."""
    return delta * np.sinh((np.arcsinh(rng.normal(size=n)) - eps) / delta)


def simulated(n: int, seed: int = 10) -> pd.DataFrame:
    """Return rows with continuous covariates, none of them repeated."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n))
    g, u = rng.integers(n // 10, size=n), rng.uniform(-2, 2, n)
    noise = np.exp(0.2 * a - 1) * skewed(rng, 0.3 * b, 0.8, n)
    y = 0.5 * a - 0.3 * c + noise
    columns = {"a": a, "b": b, "c": c, "g": g, "u": u, "y": y, "positive": np.exp(y)}
    grouped = y + 0.5 * rng.normal(size=n // 10)[g]
    return pd.DataFrame(columns | {"curved": np.sin(2 * u) + noise, "grouped": grouped})


def cohort(n: int, seed: int = 10) -> pd.DataFrame:
    """Return adults of two sexes at 20 sites, with skewed noise."""
    rng = np.random.default_rng(seed)
    age, male, site = rng.uniform(45, 82, n), rng.integers(2, size=n), rng.integers(20, size=n)
    t, (shift, stretch) = (age - 63) / 18, rng.normal(size=(2, 20))[:, site]
    mu = 10 - t - 0.5 * t**2 * (1 + male) + 0.8 * male + 0.3 * shift
    noise = np.exp(0.2 * t + 0.1 * male + 0.1 * stretch) * skewed(rng, -0.2 - 0.15 * t, 0.85, n)
    labels = {"sex": np.array(["F", "M"])[male], "site": [f"s{code}" for code in site]}
    return pd.DataFrame({"age": age, **labels, "y": mu + noise})


def visits(people: int, seed: int, first: int = 0) -> pd.DataFrame:
    """Return five visits each of people who differ in height, slope and noise."""
    rng, n = np.random.default_rng(seed), 5 * people
    person, age = np.repeat(np.arange(people), 5), rng.uniform(-1, 1, n)
    covariance = [[4, 1, 0.3], [1, 1, 0], [0.3, 0, 0.16]]
    height, slope, spread = rng.multivariate_normal([10, 2, -0.5], covariance, people)[person].T
    y = height + slope * age + np.exp(spread) * skewed(rng, -0.4, 1, n)
    return pd.DataFrame({"id": first + person, "age": age, "y": y})


def brm(formulas: Any, data: pd.DataFrame, family: str = "sinhasinh", **options: Any) -> sas.Fit:
    """Fit with a seed and no progress bar."""
    options = {"random_seed": SEED, "progressbar": False} | options
    return sas.brm(sas.bf(*formulas), data, family, **options)


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def quiet() -> None:
    """Hide warnings: the tables say which fits were clean."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


def show(title: str, rows: dict[Any, Any], digits: int = 2) -> None:
    """Print a table."""
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{title}\n{table.round(digits).to_string()}", flush=True)

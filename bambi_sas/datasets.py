"""The simulated partner ages of Wolock's "Distributional Regression Illustration" (2021)."""

from importlib import resources
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.distribution.laws import SinhArcsinhLaw

# Of 1, scaled_age, being male, and their product.
_COEFFICIENTS = np.array(
    [
        [0.1, -0.02, -0.18, 0.01],  # mu
        [-2.44, -0.11, 0.0, 0.26],  # log sigma
        [-0.2, 0.01, 0.36, 0.06],  # eps
        [-0.46, -0.05, 0.01, 0.04],  # log delta
    ]
)


def partner_ages() -> pd.DataFrame:
    """Return the 5,000 rows behind the published tables.

    Returns
    -------
    pandas.DataFrame
        The respondent's ``age``, ``sex`` and ``scaled_age``; the ``log_ratio`` of the partner's
        age to the respondent's; and the partner's age ``p_age``, in whole years.
    """
    with (resources.files("bambi_sas") / "data" / "partner_ages.csv").open() as file:
        return pd.read_csv(file)


def simulate_partner_ages(n: int = 5000, seed: Any = None) -> pd.DataFrame:
    """Draw fresh rows from the recipe of `partner_ages`.

    Parameters
    ----------
    n : int, default 5000
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    pandas.DataFrame
        With the same columns. ``scaled_age`` is standardised within the sample.
    """
    _messages.require_whole("n", n, 1)
    rng = np.random.default_rng(seed)
    age = np.rint(rng.uniform(15, 64, n)).astype("int64")
    male = rng.uniform(size=n) >= 0.6
    scaled = (age - age.mean()) / (age.std(ddof=1) if np.ptp(age) else 1.0)
    mu, log_sigma, eps, log_delta = _COEFFICIENTS @ [np.ones(n), scaled, male, scaled * male]
    log_ratio = SinhArcsinhLaw(mu, log_sigma, eps, log_delta).draw(rng, (n,))
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(male, "Male", "Female"),
            "scaled_age": scaled,
            "log_ratio": log_ratio,
            "p_age": np.rint(age * np.exp(log_ratio)).astype("int64"),
        }
    )

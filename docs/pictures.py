"""Draw the pictures of the manual and the README."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bambi_sas as sas
from bambi_sas.plots import canvas

FOLDER = Path(__file__).parent / "pictures"
NORMAL = {"mu": 0, "sigma": 1, "eps": 0, "delta": 1}
VALUES = {"mu": (0, -2, 2), "sigma": (1, 0.6, 2), "eps": (0, -0.8, 0.8), "delta": (1, 0.5, 2)}

y = np.linspace(-6, 6, 400)
figure, panels = canvas.panels(4, None, height=2.4, sharex=True)
for panel, (name, values) in zip(panels, VALUES.items(), strict=True):
    entries = {}
    for value, colour in zip(values, ("black", *canvas.COLOURS), strict=False):
        density = np.exp(pm.logp(sas.SinhArcsinh.dist(**NORMAL | {name: value}), y).eval())
        entries[f"{name} = {value}"] = panel.plot(y, density, color=colour)[0]
    canvas.label(panel, "y", "density")
    canvas.legend(panel, entries)
figure.savefig(FOLDER / "parameters.png", dpi=100)

data: pd.DataFrame = sas.datasets.partner_ages()
formula = sas.bf("log_ratio(p_age, age) ~ s(age) + sex", "sigma ~ age*sex", "eps ~ sex")
sas.plot_centiles(sas.brm(formula, data, random_seed=1)).savefig(FOLDER / "centiles.png", dpi=100)

# An intercept at age 0 and a slope, which the data tie closely together.
posterior = sas.brm("p_age ~ age", data[data.age > 50], random_seed=1).idata.posterior
draws = np.column_stack([posterior[name].values.ravel() for name in ("Intercept", "age")])
whitened = np.linalg.solve(np.linalg.cholesky(np.cov(draws.T)), (draws - draws.mean(axis=0)).T)
figure, (before, after) = canvas.panels(2, None, height=3)
for panel, points in ((before, draws.T), (after, whitened)):
    panel.scatter(*points, s=4, alpha=0.3, linewidths=0, color=canvas.COLOURS[0])
canvas.label(before, "intercept", "slope", "The coefficients")
canvas.label(after, "first axis", "second axis", "What the sampler sees")
figure.savefig(FOLDER / "whitening.png", dpi=100)

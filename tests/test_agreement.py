"""The PyMC graph, the fast density and the NumPy log-likelihood are one model."""

import bambi as bmb
import numpy as np
import pytensor.tensor as pt
import pytest
import xarray as xr
from helpers import linear_rows
from pymc.model.transform.conditioning import remove_value_transforms

import bambi_sas as sas
from bambi_sas.model import bambi_internals
from bambi_sas.sampling.native import Density

ROWS = linear_rows(150).assign(
    status=np.resize(["none", "none", "left", "right"], 150),
    w=np.resize([0.5, 2.0, 0.0], 150),
    top=np.resize([np.inf, 30.0], 150),
)
HALF_T = bmb.Prior("HalfStudentT", nu=3, sigma=2)
SOFTPLUS = bmb.Link(
    "softplus", lambda x: np.log(np.expm1(x)), lambda x: np.logaddexp(0, x), pt.softplus
)
MODELS = {
    "everything": (
        sas.bf("y ~ s(x, by=f, k=6) + (x|g) + offset(base)", "sigma ~ 0 + f", "eps ~ (0 + f|g)"),
        {"priors": {"delta": 0.9}},
    ),
    "own priors": (
        "log(y) ~ x + f + (1|g)",
        {
            "family": "gaussian",
            "center_predictors": False,
            "priors": {
                "sigma": HALF_T,
                "1|g_sigma": bmb.Prior("Exponential", lam=3),
                "x": bmb.Prior("StudentT", nu=3, mu=1, sigma=2),
                "f": bmb.Prior("Normal", mu=np.array([1, 2]), sigma=3),
            },
        },
    ),
    "weighted": ("weighted(y, w) ~ x", {}),
    "censored": (sas.bf("censored(log(y), status) ~ x", "sigma ~ x"), {}),
    "truncated": ("truncated(y, lb=0.5, ub=top) ~ x", {}),
    "gamma": (sas.bf("y ~ x + (1|g)", "alpha ~ x"), {"family": "gamma"}),
    "nested": ("y ~ (1|f) + (1|f:g)", {}),
    "unscaled": ("y ~ x", {"auto_scale": False}),
    "centred": ("y ~ x + (1|g)", {"noncentered": False}),
    "potential": ("y ~ x", {"potentials": [("x", lambda x: -(x**4))]}),
    "own link": (sas.bf("y ~ x", "sigma ~ x"), {"link": {"sigma": SOFTPLUS}}),
    "hsgp": ("y ~ hsgp(x, m=4, c=1.5, by=f)", {"family": "gaussian"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_three_forms_agree(name):
    formula, options = MODELS[name]
    model = sas.Model(formula, ROWS, **options)
    target = model.lowered()
    density, rng = Density(target), np.random.default_rng(0)
    graph = remove_value_transforms(model.backend.model)
    free = [rv.name for rv in graph.free_RVs]
    log_p = graph.compile_logp(mode="FAST_COMPILE")
    log_likelihood = graph.compile_fn(
        graph.observedlogp, inputs=graph.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def variables(z):
        found = target.variables((target.start + target.scale * z)[None])
        return {key: value[0] for key, value in found.items()}

    def flat(z):
        found = variables(z)
        return np.concatenate([np.ravel(found[key]) for key in free])

    steps, gaps = 1e-6 * np.eye(density.size), []
    for z in 0.1 * rng.normal(size=(2, density.size)):
        value, gradient = density(z)
        slopes = [(density(z + step)[0] - density(z - step)[0]) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-4)
        jacobian = [(flat(z + step) - flat(z - step)) / 2e-6 for step in steps]
        point = {key: variables(z)[key] for key in free}
        gaps.append(value - log_p(point) - np.linalg.slogdet(jacobian)[1])

        dims = graph.named_vars_to_dims
        draw = xr.Dataset({key: (dims.get(key, ()), v) for key, v in variables(z).items()})
        draw = draw.assign_coords({dim: list(graph.coords[dim]) for dim in draw.dims})
        idata = xr.DataTree.from_dict({"posterior": draw.expand_dims(chain=[0], draw=[0])})
        idata = bambi_internals.tidy_posterior(model, idata)
        pointwise = model.compute_log_likelihood(idata, ROWS, inplace=False).log_likelihood["y"]
        total = pointwise.sum() - model.observations.log_jacobian.sum()
        assert float(total) == pytest.approx(log_likelihood(point), rel=1e-9)
    np.testing.assert_allclose(gaps, -np.log(target.scale).sum(), atol=1e-5)

"""The PyMC graph, the fast density and the NumPy log-likelihood are one model."""

import bambi as bmb
import numpy as np
import pytensor.tensor as pt
import pytest
from helpers import linear_rows
from pymc.model.transform.conditioning import remove_value_transforms

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.design.training import columns_of
from bambi_sas.engine import fitting
from bambi_sas.engine.density import Density
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.posterior import predictors, quantities
from bambi_sas.posterior.posterior import Posterior

ROWS = linear_rows(150).assign(
    status=np.resize(["none", "none", "left", "right"], 150),
    bracket=np.resize(["none", "interval", "left", "right", "interval"], 150),
    w=np.resize([0.5, 2.0, 0.0], 150),
    some=np.resize(["none"] * 3 + ["left"] + ["none"] * 31, 150),
    top=np.resize([np.inf, 30.0], 150),
    high=lambda d: d.y * 1.3,
    whole=lambda d: d.y.round(),
    capped=lambda d: d.y.clip(2, 4),
    spent=lambda d: d.y * (d.index % 4 > 0),
    visits=lambda d: d.whole * (d.index % 4 > 0),
    level=np.arange(150) % 4,
    cover=lambda d: np.select([d.index % 5 == 0, d.index % 7 == 0], [0, 1], d.share),
    gain=lambda d: (d.y - 2.5) * (d.index % 4 > 0),
)
HALF_T = bmb.Prior("HalfStudentT", nu=3, sigma=2)
SOFTPLUS = bmb.Link(
    "softplus", lambda x: np.log(np.expm1(x)), lambda x: np.logaddexp(0, x), pt.softplus
)
GAUSSIAN = {"family": "gaussian"}
MODELS = {
    "everything": (
        sas.bf("y ~ s(x, by=f, k=6) + (x||g) + offset(base)", "sigma ~ 0 + f", "eps ~ (0 + f||g)"),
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
                "Intercept": bmb.Prior("Laplace", mu=1, b=2),
                "x": bmb.Prior("StudentT", nu=3, mu=1, sigma=2),
                "f": bmb.Prior("Normal", mu=np.array([1, 2]), sigma=3),
            },
        },
    ),
    "new smooths": (
        sas.bf("y ~ t2(x, base, k=3) + s(share, by=w, k=5)", "sigma ~ s(x, period=2, k=5)"),
        GAUSSIAN,
    ),
    "correlated": (sas.bf("y ~ s(x, k=4) + base + (x|p|g)", "sigma ~ (1|p|g) + (x|q|f)"), GAUSSIAN),
    "weighted": ("counted(y, w) ~ x", {}),
    "known error": ("y | se(base) ~ x", GAUSSIAN),
    "added error": (sas.bf("spent | se(base, sigma=True) ~ x", "sigma ~ x", "hu ~ 1"), GAUSSIAN),
    "censored": (sas.bf("censored(log(y), status) ~ x", "sigma ~ x"), {}),
    "intervals": ("counted(censored(log(y), high, bracket), w) ~ x", {"family": "t"}),
    "truncated": ("truncated(y, lb=0.5, ub=top) ~ x", {}),
    "rounded": ("truncated(rounded(sqrt(whole), 1), ub=20) ~ x", GAUSSIAN),
    "bounded": ("bounded(capped, lb=2, ub=4) ~ x", {"family": "bccg"}),
    "folded": ("censored(sqrt(y), status) ~ x", {}),
    "hurdle": (sas.bf("log(spent) ~ x", "hu ~ x + (1|g)"), {}),
    "rounded hurdle": (sas.bf("visits ~ x", "hu ~ x"), GAUSSIAN),
    "signed hurdle": (sas.bf("censored(gain, status) ~ x", "hu ~ 1"), GAUSSIAN),
    "bct": (sas.bf("censored(y, status) ~ x", "nu ~ x", "tau ~ x"), {"family": "bct"}),
    "gamma": (sas.bf("censored(y, status) ~ x + (1|g)", "alpha ~ x"), {"family": "gamma"}),
    "exgaussian": (sas.bf("censored(y, status) ~ x", "nu ~ x"), {"family": "exgaussian"}),
    "nearly normal": ("y ~ x", {"family": "exgaussian", "priors": {"nu": 0.01}}),
    "wald": ("censored(y, status) ~ x", {"family": "wald"}),
    "skewed laplace": (
        "truncated(censored(y, status), lb=0.1) ~ x",
        {"family": "asymmetriclaplace"},
    ),
    "poisson": (sas.bf("censored(visits, status) ~ x", "zi ~ x"), {"family": "poisson"}),
    "counts": (sas.bf("visits ~ x", "alpha ~ x", "hu ~ 1"), {"family": "negativebinomial"}),
    "trials": ("censored(whole, status) | trials(12) ~ x", {"family": "beta_binomial"}),
    "ends": (sas.bf("censored(cover, some) ~ x", "coi ~ x"), {"family": "beta"}),
    "monotone": (
        sas.bf("y ~ s(x, k=5, by=f, monotone='decreasing')", "sigma ~ mo(level)"),
        GAUSSIAN,
    ),
    "nested": ("y ~ (1|f) + (1|f:g)", {}),
    "unscaled": ("y ~ x", {"auto_scale": False}),
    "centred": ("y ~ x + (1|g)", {"noncentered": False}),
    "potential": ("y ~ x", {"potentials": [("x", lambda x: -(x**4))]}),
    "own link": (sas.bf("y ~ x", "sigma ~ x"), {"link": {"sigma": SOFTPLUS}}),
    "hsgp": ("y ~ hsgp(x, m=4, c=1.5, by=f)", GAUSSIAN),
}
SLOW_PATH = {"centred", "potential", "hsgp"}


def free_values(design, graph, variables):
    """Return the values of the graph's free variables, given the model's."""
    found = {name: x.copy() for name, x in variables.items()}
    for block in (block for block in design.blocks if hasattr(block, "members")):
        size = len(block.names)
        matrix = np.eye(size)
        matrix[np.tril_indices(size, -1)] = found[block.label]
        root = np.linalg.cholesky(matrix + np.tril(matrix, -1).T)
        rest = np.sqrt(1 - np.cumsum(root**2, axis=1) + root**2, where=root != 0, out=0 * root + 1)
        found[f"{block.label}_raw"] = (1 + (root / rest)[np.tril_indices(size, -1)]) / 2
        effects = np.column_stack([found[m.label] / found[m.sd.label] for m in block.members])
        raw = np.linalg.solve(root, effects.T)
        found |= {f"{member.label}_raw": x for member, x in zip(block.members, raw, strict=True)}
    for term in (term for term in design.terms if hasattr(term, "steps")):
        found[term.label] = found[term.variable].mean()
        found[f"{term.variable}_raw"] = found[term.variable] / found[term.variable].sum()
    dims = {rv.name: graph.named_vars_to_dims.get(rv.name, ()) for rv in graph.free_RVs}
    return {n: np.reshape(found[n], [len(graph.coords[dim]) for dim in dims[n]]) for n in dims}


@pytest.mark.parametrize("name", MODELS)
def test_the_three_forms_agree(name, caplog):
    model = sas.Model(MODELS[name][0], ROWS, **MODELS[name][1])
    design, training = parts_of(model)
    rows = TrainingRows(design, columns_of(design, training.frame), training.observed)
    target = fitting.target_of(rows, training)[0]
    assert (
        bool(target.transforms) == (name not in SLOW_PATH) == ("slower, because" not in caplog.text)
    )
    model.build()
    graph, density = remove_value_transforms(model.backend.model), Density(target)
    options = {"inputs": graph.value_vars, "mode": "FAST_COMPILE", "on_unused_input": "ignore"}
    log_p = graph.compile_fn([graph.logp(), graph.observedlogp], **options)
    pointwise = quantities.log_likelihood(design, training.observed)

    def variables(z):
        return target.variables(density.values(z[None]).T)

    def point(z):
        found = {key: x[:, 0] for key, x in variables(z).items()}
        return free_values(design, graph, found)

    def flat(z):
        # A simplex has one element that follows from the others.
        free = (x.ravel()[name.endswith("steps_raw") :] for name, x in point(z).items())
        return np.concatenate(list(free))

    steps, gaps = 1e-6 * np.eye(density.size), []
    for z in 0.1 * np.random.default_rng(0).normal(size=(2, density.size)):
        value, gradient = density(z)
        slopes = [(density(z + step)[0] - density(z - step)[0]) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-4)

        whole, log_likelihood = log_p(point(z))
        jacobian = [(flat(z + step) - flat(z - step)) / 2e-6 for step in steps]
        gaps.append(value - whole - np.linalg.slogdet(jacobian)[1])

        posterior = Posterior.of_sampled(design, variables(z), chains=1)
        total = predictors.by_row(posterior, training.frame, pointwise).sum()
        total -= training.observed.weights @ training.observed.log_jacobian
        assert total == pytest.approx(log_likelihood, rel=1e-8)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-5)

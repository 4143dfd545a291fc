"""Random combinations of features, and the check that all of a fit's answers describe its draws.

`test_combinations.py` tries a few; `benchmarks/composition.py` tries thousands. A new feature
joins by adding a choice here.
"""

import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.design.terms import Constant
from bambi_sas.response.families import FAMILIES, INFLATED_BETA

ON_THE_LINE = [name for name, family in FAMILIES.items() if family.support[0] < -1]
TRANSFORMS = ["y", "y", "log(y)", "log1p(y)", "sqrt(y)", "log_ratio(y, base)", "logit(y)"]
TRANSFORMS += ["difference(y, base)", "log10(y + 0.5)"]
RECORDINGS = ["exact", "coarse", "fine", "floor", "ceiling", "scale", "fine scale"]
WRAPPERS = ["", "", "left", "right", "interval", "truncated", "weighted", "surveyed"]
GROUPS = {
    "none": ["", ""],
    "intercepts": [" + (1|g)", ""],
    "slopes": [" + (x|g)", ""],
    "spread": [" + (1|p|g)", " + (1|p|g)"],
}
PROBS = np.array([0.02, 0.2, 0.5, 0.85, 0.98])
ROWS, COPIES = 240, 150


@dataclass(frozen=True)
class Case:
    seed: int
    family: str
    transform: str
    hurdle: bool
    recording: str
    wrapper: str
    groups: str
    new_groups: str
    serial: str = ""
    term: str = "x"

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)

        def pick(choices):
            return list(choices)[rng.integers(len(choices))]

        family = pick(["sinhasinh", "sinhasinh", "gaussian", *FAMILIES])
        transform = pick(TRANSFORMS if family in ON_THE_LINE else ["y", "y", "sqrt(y)", "log1p(y)"])
        transform, recording = "y" if family == "beta" else transform, pick(RECORDINGS)
        transform = "y" if FAMILIES[family].recording else transform
        if FAMILIES[family].is_count:
            recording = pick(["coarse", "coarse", "ceiling"])
        hurdle = rng.uniform() < 0.35 and recording not in ("floor", "scale", "fine scale")
        hurdle &= family != INFLATED_BETA
        groups, new_groups = pick(GROUPS), pick(["error", "population", "typical", "sample"])
        wrapper, serial = pick(WRAPPERS), pick(["", "ar", "track"])
        serial = "" if hurdle or wrapper in ("weighted", "surveyed") else serial
        term = pick(["x", "x", "x", "s(x, k=5, monotone='increasing')"])
        choices = hurdle, recording, wrapper, groups, new_groups, serial, term
        return cls(seed, family, transform, *choices)

    def model(self):
        """Return the model, of rows that are recorded as the case says."""
        rng = np.random.default_rng(self.seed)
        x, g = rng.uniform(-1, 1, ROWS), np.arange(ROWS) % 8
        # Multiples of the unit are values that every transform and family takes.
        is_share = self.family in ("beta", INFLATED_BETA) or self.transform == "logit(y)"
        unit = 1 / 20 if is_share else 1.0
        # A wide logit would be rounded to 0 or 1, which only rounded() admits as a response.
        spread = rng.choice([0.6, 0.6 if self.transform == "logit(y)" else 2])
        latent = 0.3 * x + rng.normal(0, 0.25, 8)[g] + rng.normal(-0.5, spread, ROWS)
        y = 1 + 18 * special.expit(latent)
        step = {"coarse": 1, "scale": 1, "fine": 0.125, "fine scale": 0.125}.get(self.recording)
        is_count = FAMILIES[self.family].is_count
        step = 1 if is_count else step
        y = y if step is None else np.round(y / step) * step
        floor = 6 if self.recording in ("floor", "scale", "fine scale") else None
        ceiling = 11 if self.recording in ("ceiling", "scale", "fine scale") else None
        data = pd.DataFrame({"x": x, "g": g, "y": np.clip(y, floor, ceiling), "status": "none"})
        data = data.assign(base=1 + rng.uniform(size=ROWS), w=rng.integers(1, 4, ROWS))
        left = "p(y, 19)" if self.family == "beta_binomial" else self.transform
        left = f"bounded({left}, ub={ceiling})" if is_count and ceiling else left
        if self.wrapper in ("left", "right"):
            side, limit = (-1, 7) if self.wrapper == "left" else (1, 10)
            is_beyond = side * data.y > side * limit
            data.loc[is_beyond, ["y", "status"]] = limit, self.wrapper
            left = f"censored({left}, status)"
        elif self.wrapper == "interval":
            is_bracket = data.y.between(7, 9) & (data.index % 2 == 0)
            data.loc[is_bracket, ["y", "status"]] = 7, "interval"
            left = f"censored({left}, {9 * unit}, status)"
        elif self.wrapper == "truncated":
            # Groups stay large enough to be saved.
            data = data[data.y.between(5, 13)].assign(g=lambda d: np.arange(len(d)) % 6)
            left = f"truncated({left}, lb={5 * unit}, ub={13 * unit})"
        elif self.wrapper == "weighted":
            left = f"weighted({left}, w)"
        elif self.wrapper == "surveyed":
            left, data = f"surveyed({left}, w, cluster=psu)", data.assign(psu=np.arange(ROWS) % 30)
        if self.hurdle:
            data.loc[data.index % 4 == 1, ["y", "status"]] = 0, "none"
        has_ends = self.family == INFLATED_BETA
        if has_ends and self.wrapper != "truncated":
            data.loc[data.index % 5 == 1, ["y", "status"]] = 0, "none"
            data.loc[data.index % 9 == 2, ["y", "status"]] = 20, "none"
        location, others = GROUPS[self.groups]
        if self.serial:
            location += f" + {self.serial}(x, gr=id)"
            data = data.assign(id=np.arange(len(data)) % 48)
        zeros = "zoi" if has_ends else "zi" if is_count and self.seed % 3 else "hu"
        formulas = [f"{left} ~ {self.term}{location}"]
        formulas += [f"{zeros} ~ x{others}"] * (self.hurdle or has_ends)
        formulas += [f"{name} ~ x{others}" for name in list(FAMILIES[self.family].roles)[1:2]]
        family = "beta" if has_ends else self.family
        return sas.Model(sas.bf(*formulas), data.assign(y=data.y * unit), family)


def made_up_fit(model, seed):
    """Return a fit whose draws lie around the centres of the default priors, with no sampling."""
    design, rng = parts_of(model)[0], np.random.default_rng(seed)
    samples, posterior = {"chain": [0], "draw": range(100)}, {}
    terms = {term.label: term for term in design.terms}
    for name, coords in design.variables.items():
        noise = rng.normal(size=[len(x) for x in (samples | coords).values()])
        term = terms.get(name) or terms.get(name.removesuffix("_sigma"))
        unit = 0.3 * design.information[term.parameter] ** -0.5 if term else 1
        unit = min(unit, 0.2) if term and term.parameter != "mu" else unit
        if design.serial and name in design.serial.labels:
            values = np.exp(0.2 * noise)
            values = values / values.sum(axis=-1, keepdims=True) if "shares" in name else values
        elif name not in terms:
            values = unit * np.exp(0.2 * noise) if term else np.tanh(0.05 * noise - 0.25)
        else:
            values = term.default.args.get("mu", 0) + 0.3 * unit * noise
            values = np.exp(values) if isinstance(term, Constant) and term.is_positive else values
        posterior[name] = xr.DataArray(values, samples | coords)
    return sas.Fit(model, xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)}))


def check(case, is_sampled=False):
    """Raise unless every answer of a case's fit agrees with its draws, and survives saving."""
    with warnings.catch_warnings():
        # Of infinite means and empty parameters, which the checks allow for.
        warnings.simplefilter("ignore", UserWarning)
        model = case.model()
        if is_sampled:
            idata = model.fit(100, chains=1, cores=1, random_seed=case.seed, progressbar=False)
        fit = sas.Fit(model, idata) if is_sampled else made_up_fit(model, case.seed)
        rows = pd.DataFrame({"x": [-0.5, 0.6], "base": [1.2, 1.7]})
        rows["g"] = [1, 2] if case.new_groups == "error" else ["new", "newer"]
        options = {"new_groups": case.new_groups}
        copies = rows.loc[rows.index.repeat(COPIES)]
        strangers = copies if case.new_groups != "sample" else copies.assign(g=-1 - np.arange(300))
        drawn = fit.predict(strangers, 0, **options).to_numpy().reshape(100, 2, COPIES)
        assert not np.isnan(drawn).any()
        _check_centiles_and_scores(fit, rows, drawn, options)
        if case.new_groups == "sample":
            drawn = fit.predict(copies, 0, **options).to_numpy().reshape(100, 2, COPIES)
        _check_means_and_averages(fit, rows, drawn, options)
        _check_saving(fit, rows, options)
        if case.serial:
            _check_given(fit, rows.assign(g=[1, 2], id=[0, 1]))


def _check_given(fit, rows):
    earlier = rows.assign(x=rows.x - 0.2)
    earlier["y"] = fit.centiles(earlier, 0.85)["estimate"]
    copies, given = (
        x.loc[x.index.repeat(COPIES)].assign(id=range(2 * COPIES)) for x in (rows, earlier)
    )
    drawn = fit.predict(copies, 0, given=given).to_numpy().reshape(100, 2, COPIES)
    _check_centiles_and_scores(fit, rows, drawn, {"given": earlier})
    means, sds = fit.mean(rows, summary=False, given=earlier)[0].to_numpy(), drawn.std(axis=(0, 2))
    assert not np.isnan(means).any()
    if np.isfinite(means).all() and np.all(np.ptp(drawn, axis=(0, 2)) < 15 * sds):
        errors = (means.mean(axis=0) - drawn.mean(axis=(0, 2))) / sds
        assert np.all(np.abs(errors) < 0.045), f"given mean: {errors} SDs out"


def _assert_share(found, expected, count, what):
    # Five binomial SEs, since thousands of cases make hundreds of thousands of comparisons.
    allowed = 5 * np.sqrt(np.clip(expected * (1 - expected), 0.001, 1) / count) + 0.002
    assert np.all(np.abs(found - expected) <= allowed), f"{what}: {found} against {expected}"


def _assert_centile(drawn, centile, prob, what):
    slack = 1e-9 * np.abs(centile)
    below, through = np.mean(drawn < centile - slack), np.mean(drawn <= centile + slack)
    _assert_share(np.clip(prob, below, through), prob, drawn.size, what)
    return below, through


def _check_centiles_and_scores(fit, rows, drawn, options):
    table = fit.centiles(rows, PROBS, **options)
    assert table[["estimate", "lower", "upper"]].notna().all(axis=None)
    at = rows.loc[table.index].assign(y=table["estimate"].to_numpy())
    cdf = fit.cdf(at, **options)["estimate"].to_numpy()
    probability = np.exp(fit.log_score(at, **options).to_numpy())
    is_exact = parts_of(fit.model)[0].response.observe(at).is_exact
    for i, (row, y) in enumerate(at.y.items()):
        own = drawn[:, row]
        below, through = _assert_centile(own, y, PROBS[i % len(PROBS)], "centiles")
        if not is_exact[i]:
            _assert_share(probability[i], through - below, own.size, "log_score")
        if not is_exact[i] or below == through:
            _assert_share(cdf[i], (below + through) / 2, own.size, "cdf")
        if is_exact[i] and below == through:
            nearby = at.iloc[[i, i]].assign(y=y + 1e-6 * abs(y) * np.array([-1, 1]))
            slope = np.diff(fit.cdf(nearby, **options)["estimate"]) / np.diff(nearby.y)
            np.testing.assert_allclose(probability[i], slope, rtol=0.03, err_msg="density")


def _check_means_and_averages(fit, rows, drawn, options):
    threshold = float(np.quantile(drawn, 0.6, method="lower"))
    wanted = ["mean", "sd", 0.8, sas.above(threshold)]
    mean, sd, centile, above = fit.averages(rows, wanted, summary=False, **options)[0].to_numpy().T
    means = fit.mean(rows, summary=False, **options)[0].to_numpy()
    assert not np.isnan([mean, sd, centile, above, *means.T]).any()
    np.testing.assert_allclose(mean, means.mean(axis=1), rtol=1e-4)
    _assert_centile(drawn, centile[:, None, None], 0.8, "averages")
    slack = 1e-9 * abs(threshold)
    _assert_share(above.mean(), np.mean(drawn > threshold + slack), drawn.size, "above")
    # Draws say nothing of a moment that rests on events rarer than they are many.
    is_tame = sd < 3 * np.subtract(*np.quantile(drawn, [0.99, 0.01], axis=(1, 2)))
    if is_tame.sum() >= 20:
        z = (drawn[is_tame] - mean[is_tame, None, None]) / sd[is_tame, None, None]
        assert abs(z.mean()) < 5 / np.sqrt(z.size) + 0.002, f"mean: {z.mean()} SDs out"
        if np.mean(z**4) < 6:
            assert abs(np.mean(z**2) - 1) < 0.15, f"sd: a ratio of {np.mean(z**2) ** 0.5}"


def _check_saving(fit, rows, options):
    design = parts_of(fit.model)[0]
    rows = rows.assign(y=fit.centiles(rows, 0.6, **options)["estimate"])
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc", groups=list(design.groupings))
        loaded = sas.load(path)
    for method in (sas.Fit.zscores, sas.Fit.log_score, sas.Fit.chart):
        found, expected = (method(each, rows, **options) for each in (loaded, fit))
        assert found.equals(expected), method.__name__

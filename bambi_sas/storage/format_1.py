"""The migration from format 1, which held a model's text and rows, and learnt the rest again.

Its formulas are read as formulae read them then, so that the draws keep their meaning.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas.design import defaults, naming, priors, stateful
from bambi_sas.design.design import Design, Options
from bambi_sas.design.groups import Grouping
from bambi_sas.design.hsgp import Process
from bambi_sas.design.prior import Prior
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.splines import Spline
from bambi_sas.design.terms import Constant, Term
from bambi_sas.design.training import Training
from bambi_sas.formula import namespace, text
from bambi_sas.learning import coding, formulae_internals, learning
from bambi_sas.learning.aliases import with_aliases
from bambi_sas.posterior.arrays import Arrays, Variable
from bambi_sas.response import left_side, transforms
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.links import LINKS
from bambi_sas.storage import codec, format_2, unsealed
from bambi_sas.storage.blurring import with_splines

# Bambi's priors for parameters with no formula, which that release gave under auto_scale=False.
_HALF_NORMAL, _HALF_CAUCHY = Prior.of("HalfNormal", sigma=1), Prior.of("HalfCauchy", beta=1)
_UNSCALED = {
    "sinhasinh": {
        "eps": Prior.of("Normal", mu=0, sigma=0.5),
        "delta": Prior.of("LogNormal", mu=0, sigma=0.5),
    },
    "t": {"nu": Prior.of("Gamma", alpha=2, beta=0.1)},
    **{family: {"alpha": _HALF_CAUCHY} for family in ("gamma", "weibull")},
    "beta": {"kappa": _HALF_CAUCHY},
    "wald": {"lam": _HALF_CAUCHY},
}


def read(content: bytes) -> dict[str, Arrays]:
    """Return a file's groups by their paths; that of the root is empty."""
    groups = {}
    for path, (arrays, attrs) in unsealed.read(content).items():
        groups[path] = Arrays({}, {}, attrs)
        for name, variable in arrays.items():
            part = groups[path].coords if variable[0] == (name,) else groups[path].variables
            part[name] = Variable(*variable)
    return groups


def migrate(
    about: dict[str, str], frame: pd.DataFrame, groups: dict[str, Arrays], own: Mapping[str, Any]
) -> tuple[Design, Training, list[str]]:
    """Return a file's design and rows, and any terms whose values have changed.

    Of its ``groups``, only ArviZ's are left.
    """
    model = json.loads(about["model"])
    formulas = model["dict"]["arguments"]["dict"].pop("formula")["formula"]
    parts = codec.decode(format_2.migrate(model), own)
    design, training, sides = _read(formulas, parts["arguments"], frame)
    scope, ones = design.scope(training.frame), np.ones(design.rows)
    learnt = learning.terms_of(design, sides, training)
    smooths = [term for term in learnt if isinstance(term, Smooth)]
    in_order = [term for name in sides for term in smooths if term.parameter == name]
    bases: dict[Term, Any] = {term: groups.pop(f"smooths/{i}") for i, term in enumerate(in_order)}
    design = design.with_terms(_as_it_was(term, bases.get(term), scope) for term in learnt)
    design = naming.with_labels(
        defaults.with_defaults(design, scope, replace(training.observed, weights=ones))
    )
    design = _with_priors(design, parts)
    for name in ("smooths", "observed_data"):
        groups.pop(name, None)
    draws = groups["posterior"]
    _require_plausible(design, draws)
    for dim, factor in design.group_dims.items():
        grouping = _with_listed(design.groupings[factor], draws.labels(dim).tolist(), scope)
        design = design.with_grouping(grouping)
        draws.coords[dim] = Variable((dim,), np.array(grouping.levels))
    return design, training, _changed(design, training, json.loads(about["design_sums"]))


def _require_plausible(design: Design, draws: Arrays) -> None:
    """Refuse draws that have been zeroed or overwritten: with no checksum, no more shows."""
    for term in design.terms:
        # Your own priors, and a process's high frequencies, may give values of any size.
        if term.given is None and not isinstance(term, Process) and term.fixed is None:
            sizes = np.abs(draws.variables[term.variable].values)
            if not sizes.min() > 1e-25 * sizes.max() > 1e-150:
                raise ValueError(f"the draws of {term.variable!r} are damaged. Copy it again.")


def _read(
    formulas: list[str], arguments: dict[str, Any], data: pd.DataFrame
) -> tuple[Design, Training, learning.Sides]:
    family, names = arguments["family"], arguments["extra_namespace"]
    chosen = {name: role.link for name, role in FAMILIES[family].roles.items()} | arguments["link"]
    links = {name: LINKS[x] if isinstance(x, str) else x for name, x in chosen.items()}

    def lookup(name: str) -> Any:
        return names.get(name, namespace.MISSING)

    sides = {
        p: formulae_internals.format_1_terms(right)
        for p, right in learning.right_sides(formulas, family).items()
    }
    response = replace(
        left_side.parse(text.split(formulas[0])[0], lookup),
        family=family,
        reads_column=False,
        reads_weights=False,
    )
    options = Options(**{name: arguments[name] for name in vars(Options())})
    design = Design(
        tuple(formulas), response, links, {}, options, rows=len(data), holds_values=True
    )
    design, frame, sides = learning.with_columns(
        design, sides, data, arguments["categorical"], names, lookup, is_format_1=True
    )
    if response.transform is transforms.SQRT and response.support[0] < 0:
        folds = bool(np.isinf(response.modelled_bounds(frame)[0]).all())
        design = replace(design, response=replace(response, folds=folds, fits_fold=False))
    scope = design.scope(frame)
    sides = {
        p: list(
            formulae_internals.format_1_codings(plans, lambda part: coding.is_factor(part, scope))
        )
        for p, plans in sides.items()
    }
    return design, Training(frame, design.response.observe(frame), frame), sides


def _as_it_was(term: Term, basis: Any, scope: Scope) -> Term:
    if isinstance(term, Process):
        term = replace(term, box_is_scaled=False)
    if isinstance(term, Smooth):
        weights, ones = basis.variables["weights"].values, np.ones(len(scope))
        pools = np.minimum(np.arange(weights.shape[2]), 1) - 1
        spline = Spline(basis.variables["knots"].values)
        term = replace(term, splines=(spline,), combinations=weights, pools=pools)
        term = term.measured(scope, ones, term.grams(scope, ones))
    return with_splines(
        term, lambda call: scope.apply(lambda *a, **k: stateful.bs(*a, **k, blur=False), call)
    )


def _with_priors(design: Design, parts: dict[str, Any]) -> Design:
    saved, arguments = parts["defaults"], parts["arguments"]
    design = design.with_terms(
        replace(
            t,
            default=saved[t.parameter]
            if isinstance(t, Constant)
            else saved.get(t.parameter, {}).get(t.name),
        )
        for t in design.terms
    )
    if not design.options.auto_scale:
        usual = _UNSCALED.get(design.response.family, {})
        design = priors.with_priors(
            design.with_terms(t.unscaled() for t in design.terms),
            {p: usual.get(p, _HALF_NORMAL) for p in design.constants},
        )
    design = priors.with_priors(design, arguments["priors"])
    for aliases in parts["aliases"]:
        design = with_aliases(design, aliases)
    return design


def _with_listed(grouping: Grouping, listed: list[str], scope: Scope) -> Grouping:
    """Return a factor with the file's levels: every cell, with rows or not, then adapted groups."""
    codes, learnt = grouping.groups(scope)
    cells = math.prod(len(pd.unique(np.asarray(scope.value(node)))) for node in grouping.nodes)
    levels = list(listed)
    sizes = np.where(np.arange(len(listed)) < cells, 0, int(np.median(np.bincount(codes))))
    places: dict[str, list[int]] = {}
    for place, level in enumerate(listed):
        places.setdefault(
            {"True": "1", "False": "0"}.get(level, level) if all(grouping.is_numeric) else level, []
        ).append(place)
    for level, size in zip(learnt, np.bincount(codes), strict=True):
        place = places[level if level in places else level.replace('"', "")].pop(0)
        levels[place], sizes[place] = level, size
    return grouping.extended(tuple(levels), sizes, listed[cells:])


def _changed(design: Design, training: Training, saved: dict[str, list[float]]) -> list[str]:
    """Return what no longer has the two sums that the file holds for it."""
    scope, response = design.scope(training.frame), design.response
    terms = [term for term in design.terms if not isinstance(term, Constant | Process)]
    columns = {
        f"{t.parameter} ~ {t.name}": defaults.dense_columns(t, t.columns(scope)) for t in terms
    }
    columns["the response"] = response.transform.forward(
        training.observed.values, *response.arguments(training.frame)
    )
    pattern = np.cos(np.arange(design.rows))
    sums = {name: (np.abs(x).sum(), np.sum(x.T * pattern)) for name, x in columns.items()}
    is_same = {n: np.allclose(x, saved[n], rtol=0, atol=1e-9 * x[0]) for n, x in sums.items()}
    return [name for name in sums if not is_same[name]]

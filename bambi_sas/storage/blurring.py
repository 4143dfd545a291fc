"""Coarsen an older fit's knots, ranges and priors, from which single rows could be worked out.

Today's designs are coarse from the start. The curves change by far less than they are uncertain.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from bambi_sas.design import columns, defaults, landmarks, smooths, stateful
from bambi_sas.design.atoms import Numbers
from bambi_sas.design.design import Design
from bambi_sas.design.prior import Prior
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.splines import DEGREE, Spline, Warp
from bambi_sas.design.terms import Term
from bambi_sas.design.training import Training
from bambi_sas.formula.expressions import Call, Node

# An inner knot is no extreme value, so it need only stop being some row's own.
_NUDGE = 0.004


def blurred(design: Design, training: Training) -> Design:
    """Return the design with no knot, range or prior that gives a training value away."""
    scope, frame = design.scope(training.frame), training.frame
    linked = defaults.linked_response(design, training.observed)
    responses = np.unique(linked[np.isfinite(linked)])

    def of_bs(call: Call) -> stateful.Splines:
        old, distinct = call.state, np.unique(scope.value(call.args[0]))
        knots, x = _moved(old.knots, old.degree, distinct), _points(old.knots, distinct)
        before, after = (
            scipy.interpolate.BSpline.design_matrix(x, each, old.degree, True).toarray()
            for each in (old.knots, knots)
        )
        return stateful.Splines(knots, old.degree, np.linalg.lstsq(after, before)[0] @ old.weights)

    terms = (
        _with_coarse_prior(_of_smooth(t, scope) if isinstance(t, Smooth) else t, responses)
        for t in design.terms
    )
    known = {
        name: column.with_numbers(frame[name]) if column.is_continuous else column
        for name, column in design.columns.items()
    }
    moved = design.with_terms(with_splines(term, of_bs) for term in terms)
    return replace(moved, columns=columns.with_followers(known, frame), holds_values=False)


def with_splines(term: Term, change: Any) -> Term:
    """Return a term with another state in each call of ``bs()``."""

    def changed(node: Node) -> Node:
        if not isinstance(node, Call):
            return node
        node = replace(node, args=tuple(map(changed, node.args)))
        return (
            replace(node, state=change(node)) if isinstance(node.state, stateful.Splines) else node
        )

    if not hasattr(term, "atoms"):
        return term
    parts = (replace(a, node=changed(a.node)) if isinstance(a, Numbers) else a for a in term.atoms)
    return replace(term, atoms=tuple(parts))  # type: ignore[call-arg]


def _of_smooth(term: Smooth, scope: Scope) -> Smooth:
    """Return a smooth on other knots, with the weights that best give its old curves."""
    splines = []
    change: np.ndarray = np.ones((1, 1))
    for old, node in zip(term.splines, term.nodes, strict=True):
        new, distinct = old, np.unique(smooths.argument(term.plan, node, scope))
        if not old.period:
            warp = old.warp and _coarse_warp(old.warp)
            breaks = np.pad(old.breaks, DEGREE, "edge")
            knots = _moved(breaks, DEGREE, distinct)
            new = Spline(warp(knots) if warp else knots, warp)
        x = _points(old.breaks, distinct)
        weights = np.linalg.lstsq(new.columns(x).dense(), old.columns(x).dense())[0]
        change = np.kron(change, np.eye(old.size) if old.period else weights)
        splines.append(new)
    return replace(term, splines=tuple(splines), combinations=change @ term.combinations)


def _coarse_warp(warp: Warp) -> Warp:
    scale = _two_digits(warp.scale)
    return Warp(round(30 * warp.anchor / scale) * scale / 30, scale)


def _moved(knots: np.ndarray, degree: int, distinct: np.ndarray) -> np.ndarray:
    low, high = landmarks.ends(distinct)
    ends = np.array([low, high])
    inner = knots[degree + 1 : -degree - 1]
    gaps = np.diff([low, *inner, high])
    inner = inner + _NUDGE * np.minimum(gaps[:-1], gaps[1:])
    return np.sort(np.concatenate([np.repeat(ends, degree + 1), inner]))


def _points(knots: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return twenty points between each two knots, within the range of the data."""
    breaks = np.unique(np.clip(knots, *distinct[[0, -1]]))
    return np.interp(np.linspace(0, len(breaks) - 1, 20 * len(breaks)), range(len(breaks)), breaks)


def _with_coarse_prior(term: Term, responses: np.ndarray) -> Term:
    """Round a default's centre, which was the median, and its SDs, which follow the farthest x."""
    if not isinstance(term.default, Prior):
        return term
    arguments = dict(term.default.args)
    if term.parameter == "mu" and np.any(arguments.get("mu", 0)):
        arguments["mu"] = landmarks.coarse(responses, arguments["mu"])
    for name in ("sigma", "linear_sigma"):
        if isinstance(arguments.get(name), float | np.ndarray):
            arguments[name] = _two_digits(arguments[name])
    return replace(term, default=Prior.of(term.default.name, **arguments))


def _two_digits(values: Any) -> Any:
    unit = 10 ** np.floor(np.log10(values) - 1)
    return np.round(values / unit) * unit

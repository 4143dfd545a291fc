"""Give every term its default prior. docs/priors.md has the rules."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bambi_sas.design import scales
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.scales import Scales, Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Fixed, Offset, Term
from bambi_sas.response.families import HURDLE
from bambi_sas.response.observations import Observations


def with_defaults(design: Design, scope: Scope, observed: Observations) -> Design:
    """Return the design with default priors, centring and information from the training rows."""
    columns = {term: term.columns(scope) for term in design.terms}
    is_usable = observed.is_continuous & (observed.weights > 0) & np.isfinite(observed.modelled)
    if design.family.recording and not design.family.is_count:
        # A proportion's zeros and ones say nothing of the values between.
        is_usable &= np.isfinite(observed.upper - observed.lower)
    centre, spread, _ = scales.centre_and_spread(observed.modelled[is_usable], observed[is_usable])
    if not design.family.support[0] < centre < design.family.support[1]:
        # With most rows at a bound, a normal would have its centre beyond that.
        centre = float(
            np.average(observed.modelled[is_usable], weights=observed.weights[is_usable])
        )
    found, information = {}, {}
    for parameter, role in design.roles.items():
        own = design.terms_of(parameter)
        offset = offset_of(own, columns, len(observed))
        if role.typical is None:
            sizes = _location_scales(design, scope, observed, is_usable, columns)
        else:
            zeros = (observed.weights @ (observed.zero_side == 0) + 0.5) / (
                observed.weights.sum() + 1
            )
            typical = zeros if role is HURDLE else role.typical(centre, spread)
            sizes = Scales.of(role, typical, design.link(parameter), float(np.mean(offset)))
        intercept = design.intercept(parameter)
        slopes = [term for term in own if isinstance(term, Fixed) and term is not intercept]
        is_centred = design.options.center_predictors and intercept is not None
        sizing = Sizing(sizes, columns, observed.weights, slopes, intercept, is_centred)
        information[parameter] = float(sizes.information)
        for term in own:
            means = sizing.moments(term)[0] if is_centred and term in slopes else None
            found[term] = replace(term, default=term.default_prior(sizing), means=means)
    values = np.where(np.isfinite(observed.values), observed.values, observed.high)
    baseline = (
        float(np.average(values, weights=observed.weights)),
        float(scales.sd(values, observed.weights)),
    )
    with_defaults = design.with_terms(found[term] for term in design.terms)
    return replace(with_defaults, information=information, baseline=baseline)


def offset_of(terms: list[Term], columns: Mapping[Term, Sparse], rows: int) -> np.ndarray:
    """Return the sum of the offsets among some terms."""
    return sum((columns[t].values[:, 0] for t in terms if isinstance(t, Offset)), np.zeros(rows))


def linked_response(design: Design, observed: Observations) -> np.ndarray:
    """Return the response on the scale of the location's link; not finite where it has none."""
    with np.errstate(all="ignore"):
        located = design.family.located(np.where(observed.is_continuous, observed.modelled, np.nan))
        if design.family.is_count:
            # Half a count more gives a zero a logarithm, and the empirical logit.
            out_of = np.where(np.isfinite(observed.trials), observed.trials + 1, 1)
            located = np.where(observed.is_continuous, observed.values + 0.5, np.nan) / out_of
        return design.link("mu").forward(located)


def _location_scales(
    design: Design,
    scope: Scope,
    observed: Observations,
    is_usable: np.ndarray,
    columns: Mapping[Term, Sparse],
) -> Scales:
    own = design.terms_of("mu")
    linked = linked_response(design, observed) - offset_of(own, columns, len(observed))
    rows = np.flatnonzero(is_usable & np.isfinite(linked))
    if len(rows) < 2:
        name = design.link("mu").name
        raise ValueError(f"The {name} link of mu can't reach this response. Use identity.")
    centre, spread, sd = scales.centre_and_spread(linked[rows], observed[rows])
    # The SD too, because a steep line through far-out rows is much wider than the MAD.
    noise = unit = max(spread, sd) or 1.0
    if any(term.is_bulky for term in own):
        rows = rows[scales.sample(len(rows), 5000)]
        residual = residuals(own, columns, scope, linked, rows)
        noise = float(np.median(np.abs(residual - np.median(residual)))) * 1.48 or unit
    if design.family.is_count:
        # No count tells more of its log mean than a Poisson does.
        least = (
            float(np.average(observed.values[rows], weights=observed.weights[rows]) + 0.01) ** -0.5
        )
        noise = least if design.response.family == "poisson" else max(noise, least)
        unit = max(unit, min(least, 1.0))
    is_positive = design.response.folds and design.link("mu").name == "identity"
    return Scales(centre, 2.5 * unit, 2.5 * unit, unit, noise**-2, True, is_positive=is_positive)


def dense_columns(term: Term, columns: Sparse) -> np.ndarray:
    """Return the columns that a term's coefficients multiply."""
    return columns.dense() if term.weights is None else columns.matrix() @ term.weights


def residuals(
    terms: list[Term], columns: Mapping[Term, Sparse], scope: Scope, y: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return what least squares leaves of some rows, roughly, inflated for what it has used."""
    shared = [t for t in terms if t.fixed is None and not isinstance(t, Group)]
    x = np.column_stack([np.ones(len(rows)), *(dense_columns(t, columns[t][rows]) for t in shared)])
    x[:, 1:] -= x[:, 1:].mean(axis=0)
    x /= np.linalg.norm(x, axis=0) + 1e-300
    residual = y[rows] - y[rows].mean()
    residual -= x @ np.linalg.solve(x.T @ x + 1e-9 * np.eye(x.shape[1]), x.T @ residual)
    used = x.shape[1] - 1
    for term in (term for term in terms if isinstance(term, Group)):
        codes = term.grouping.groups(scope[rows])[0]
        for column in columns[term][rows].dense().T:
            if used + codes.max() < 0.8 * len(rows):
                if np.ptp(column):
                    column = column - (np.bincount(codes, column) / np.bincount(codes))[codes]
                slopes = np.bincount(codes, column * residual) / (
                    np.bincount(codes, column**2) + 1e-300
                )
                residual -= slopes[codes] * column
                used += np.count_nonzero(slopes)
    spare = 1 - used / len(rows)
    return residual / np.sqrt(spare) if spare > 0.1 else 0 * residual

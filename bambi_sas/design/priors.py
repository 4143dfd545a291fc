"""Match the user's priors to terms, and write priors out."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bambi_sas import _messages
from bambi_sas.design.blocks import Correlated
from bambi_sas.design.design import DEFAULT_CORRELATION, Design, readable
from bambi_sas.design.prior import Prior
from bambi_sas.design.terms import Constant, Term, require_prior

_CATCH_ALLS = ("common", "group_specific")


def with_priors(design: Design, given: Any) -> Design:
    """Return the design with the user's priors, in any spelling; refuse unused ones."""
    if not isinstance(given, Mapping):
        raise ValueError("priors must be a dict, such as {'x': bmb.Prior('Normal', sigma=1)}.")
    terms = [t for t in design.terms if t.default is not None and not isinstance(t, Constant)]
    joint = {readable(b.label): b.label for b in design.blocks if isinstance(b, Correlated)}
    chosen: dict[Term, Any] = {}
    correlations, serial = dict(design.correlations), design.serial
    of_serial = list(serial.defaults) if serial else []

    def assign(key: str, value: Any, parameter: str, by_label: bool) -> None:
        own = [term for term in terms if term.parameter == parameter]
        names = {term.name: term for term in own}
        if by_label:
            names |= {readable(term.label): term for term in terms}
        sds = {f"{name}_sigma": term for name, term in names.items() if term.has_sd}
        if key in names:
            chosen[names[key]] = value
        elif key in sds:
            chosen[sds[key]] = Prior.of("Normal", mu=0, sigma=require_prior(key, value))
        elif key in _CATCH_ALLS:
            chosen.update({term: value for term in own if term.catch_all == key})
        else:
            others = [*design.constants, *joint, *of_serial] if by_label else []
            raise _messages.unknown("prior", key, [*names, *sds, *others])

    for key, value in _general_first(given):
        if key in design.constants:
            chosen[design.constants[key]] = value
        elif serial and key in of_serial:
            serial = serial.with_prior(key, value)
        elif key in joint:
            correlations[joint[key]] = _lkj(key, value)
        elif key not in design.roles:
            assign(key, value, "mu", by_label=True)
        elif isinstance(value, Mapping):
            for name, prior in _general_first(value):
                assign(name, prior, key, by_label=False)
        else:
            labels = [term.label for term in terms if term.parameter == key]
            raise ValueError(
                f"{key!r} has a formula, so its priors go on its terms: "
                f"{_messages.listing(labels)}. To fix it to a number, remove its formula."
            )
    changed = (replace(t, given=t.checked(chosen[t])) if t in chosen else t for t in design.terms)
    return replace(design, terms=tuple(changed), correlations=correlations, serial=serial)


def _general_first(given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return sorted(given.items(), key=lambda item: item[0] not in _CATCH_ALLS)


def _lkj(name: str, prior: Any) -> Prior:
    eta = (
        prior.args.get("eta") if isinstance(prior, Prior) and prior.name.startswith("LKJ") else None
    )
    if eta is None or not np.ndim(eta) == 0 < eta:
        raise ValueError(
            f"The prior for {name!r} must be bmb.Prior('LKJ', eta=), with eta above 0."
        )
    return Prior.of("LKJ", eta=float(eta))


def lines(design: Design) -> list[str]:
    """Return a line for each prior."""
    relations = {t: "~" if t.fixed is None else "=" for t in design.terms if t.prior is not None}
    found = [f"{readable(t.label)} {sign} {describe(t.prior)}" for t, sign in relations.items()]
    for label in (block.label for block in design.blocks if isinstance(block, Correlated)):
        found.append(
            f"{readable(label)} ~ {describe(design.correlations.get(label, DEFAULT_CORRELATION))}"
        )
    for name, prior in (
        design.serial.defaults | design.serial.given if design.serial else {}
    ).items():
        found.append(f"{name} ~ {describe(prior)}")
    if design.options.center_predictors:
        found.append("(An intercept's prior is on its value at the mean of the predictors.)")
    return found


def describe(prior: Any) -> str:
    """Write a prior to four significant digits; Bambi's four decimals hide small units."""
    if isinstance(prior, Prior):
        return f"{prior.name}({describe(prior.args)})"
    if isinstance(prior, dict):
        return ", ".join(f"{key}: {describe(value)}" for key, value in prior.items())
    if isinstance(prior, np.ndarray | numbers.Real):
        digits: Any = {"all": lambda value: f"{value:.4g}"}
        return np.array2string(np.asarray(prior), 10_000, threshold=12, formatter=digits)
    return str(prior)

"""Give every term a name in the results that nothing else has."""

import re
from dataclasses import replace

from bambi_sas.design.design import COLON, SLASH, Design
from bambi_sas.design.groups import Group
from bambi_sas.design.terms import Constant, Term

MEAN, MEDIAN, CENTRE = "response_mean", "response_median", "response_centre"
_SUFFIXES = ("sigma", "trend", "sd", "edf", "by", "along", "raw")


def _usable(name: str) -> str:
    return re.sub(r"^:|:$|:(?=:)|(?<=:):", COLON, name.replace("/", SLASH))


def _claims(term: Term) -> set[str]:
    """Return the names of a term's variables and of the dimensions that it shares with no other."""
    derived = {f"{term.label}_{suffix}" for suffix in _SUFFIXES} if term.is_bulky else set()
    dims = set() if isinstance(term, Group) else {*term.coords}
    return {term.label, term.variable} | derived | dims


def with_labels(design: Design) -> Design:
    """Return the design with labels for its terms, parameters and response."""
    taken = {"chain", "draw", "__obs__", MEAN, MEDIAN, CENTRE, *design.roles}
    taken |= {
        f"{name}{suffix}" for name in design.groupings for suffix in ("__factor_dim", "_corr")
    }
    taken |= set(design.serial.labels if design.serial else ())
    order = list(design.roles)
    found: dict[Term, Term] = {}
    columns: dict[str, list[str]] = {}
    # Last parameter first, so that a column named sigma_x gives way to sigma's slope on x.
    for term in sorted(
        design.terms, key=lambda term: (-order.index(term.parameter), len(term.name))
    ):
        if isinstance(term, Constant):
            found[term] = replace(term, label=term.parameter)
            continue
        name = term.name if term.parameter == "mu" else f"{term.parameter}_{term.name}"
        named = replace(term, label=_usable(name))
        while _claims(named) & taken:
            named = replace(named, label=f"b_{named.label}")
        if isinstance(named, Group):
            shared = [
                columns.setdefault(d, list(x)) == list(x) for d, x in list(named.coords.items())[1:]
            ]
            named = replace(named, has_own_dims=named.label != name or not all(shared))
        taken |= _claims(named) | set(named.coords)
        found[term] = named
    name = _usable(design.response.column)
    labels = {"": f"{name}_observed" if name in taken else name} | {p: p for p in design.varying}
    return replace(design, terms=tuple(found[term] for term in design.terms), labels=labels)

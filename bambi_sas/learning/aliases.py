"""Rename terms and parameters in the results, as ``bambi.Model.set_alias`` does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group


def with_aliases(design: Design, aliases: Any) -> Design:
    """Return the design with other labels. With several formulas, they are nested by parameter."""
    if not isinstance(aliases, Mapping):
        raise ValueError(
            "aliases must be a dict, such as {'x': 'slope'} or {'mu': {'x': 'slope'}}."
        )
    terms, labels, unused = list(design.terms), dict(design.labels), []
    wanted: list[tuple[str, str, Any]] = []
    for key, value in aliases.items():
        if isinstance(value, Mapping):
            wanted += [(key, *pair) for pair in value.items()]
        else:
            wanted.append(("mu", key, value))
    for parameter, name, alias in wanted:
        if not isinstance(alias, str) or "/" in alias:
            raise ValueError(f"The alias of {name!r} must be text with no slash, not {alias!r}.")
        before = (list(terms), dict(labels))
        labels |= {
            key: alias
            for key in labels
            if name == (key or design.labels[""]) and key in (parameter, "")
        }
        for index, term in enumerate(terms):
            is_own = term.parameter == parameter
            if term.name == name and (is_own or name in design.constants):
                named = replace(term, has_own_dims=True) if isinstance(term, Group) else term
                terms[index] = replace(named, label=alias)
            elif is_own and isinstance(term, Group) and name in term.prior.args:
                terms[index] = replace(term, aliases=term.aliases | {name: alias})
        unused += [name] * (before == (terms, labels) and alias not in labels.values())
    if unused:
        _messages.warn(
            f"No term has the name {_messages.listing(unused)}, so that alias was not given."
        )
    taken = [*labels.values(), *(term.label for term in terms)]
    if repeated := [label for label in taken if taken.count(label) > 1]:
        raise ValueError(
            f"The alias {repeated[0]!r} is the name of something else. Choose another."
        )
    return replace(design, terms=tuple(terms), labels=labels)

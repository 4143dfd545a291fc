"""Take out of a posterior all that describes individuals."""

from collections.abc import Iterable
from dataclasses import replace

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.groups import LEAST_GROUP_ROWS
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import function_of
from bambi_sas.posterior.posterior import Posterior

# An ordinary factor with no more levels than this, such as the months, names no individuals.
_MOST_CATEGORIES = 12
_KEEP_ROWS = "Save it with data=True, and treat the file as you treat the data."


def anonymous(posterior: Posterior, groups: str | Iterable[str] | None) -> Posterior:
    """Return it with the levels of only some ``groups``: by default, none of individuals."""
    design = posterior.design
    for reason in filter(None, (*(term.needs_rows for term in design.terms), *_stateful(design))):
        raise ValueError(
            f"This fit can't be saved without its rows, because {reason}. {_KEEP_ROWS}"
        )
    if groups is None:
        kept = [name for name, grouping in design.groupings.items() if not grouping.is_individual]
    else:
        kept = [groups] if isinstance(groups, str) else list(groups)
    factors = _ordinary_factors(design)
    for name in set(kept) - {*design.groupings, *factors}:
        raise _messages.unknown("factor in groups=", name, [*design.groupings, *factors])
    for name, (levels, rows) in factors.items():
        if levels > _MOST_CATEGORIES and rows < LEAST_GROUP_ROWS and name not in kept:
            raise ValueError(
                f"Column {name!r} has {levels} levels of about {rows:.2g} rows, which may be "
                "individuals, and an ordinary factor can't be saved without them. Fit it as "
                f"(1|{name}); or name it in groups= if its levels may be shared."
            )
    # Variables that the user has added may hold anything.
    labels = tuple(f"{term.label}_" for term in design.terms)
    draws = {
        n: x
        for n, x in posterior.draws.items()
        if n not in posterior.extras or n.startswith(labels)
    }
    return replace(posterior, draws=draws).without_levels(
        [name for name in design.groupings if name not in kept]
    )


def _ordinary_factors(design: Design) -> dict[str, tuple[int, float]]:
    """Return each one's number of levels, and the rows of a typical level."""
    found = {n: (len(x.levels), x.median_rows) for n, x in design.columns.items() if x.levels}
    for term in design.terms:
        coded = [(a.node, getattr(a, "levels", ())) for a in getattr(term, "atoms", ())]
        coded += [(getattr(term, "by", None), getattr(term, "levels", ()))]
        # Those that are computed, as C(round(x)) is, go by the name of their first column.
        for node, levels in (pair for pair in coded if pair[0] and len(pair[1]) > 2):
            for name in [n for n in expressions.variables(node) if n in design.columns][:1]:
                if len(levels) > found.get(name, (0,))[0]:
                    found[name] = len(levels), design.rows / len(levels)
    return found


def _stateful(design: Design) -> list[str]:
    nodes = (n for t in design.terms for part in t.plan.parts for n in expressions.walk(part.node))
    own = (
        name
        for name in map(function_of, nodes)
        if hasattr(design.names.get(name), "__stateful_transform__")
    )
    return [f"{name}() keeps a state of its own" for name in own]


def named_factors(design: Design) -> list[str]:
    """Return the factors whose level names a design holds."""
    ordinary = list(_ordinary_factors(design))
    return list(
        dict.fromkeys(ordinary + [name for name, g in design.groupings.items() if g.levels])
    )

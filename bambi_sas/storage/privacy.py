"""Take out of a posterior all that describes individuals. docs/saving.md has the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.atoms import Factor
from bambi_sas.design.design import Design
from bambi_sas.design.monotone import Ordinal
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth
from bambi_sas.design.terms import Fixed, Term
from bambi_sas.design.training import Training
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import Node, function_of
from bambi_sas.posterior.posterior import Posterior

# An ordinary factor with no more levels than this, such as the months, names no individuals.
_MOST_CATEGORIES = 12
# With fewer rows, a group's effect or a level's coefficient is close to someone's own value.
LEAST_GROUP_ROWS, LEAST_LEVEL_ROWS = 10, 5
_KEEP_ROWS = "Save it with data=True, and treat the file as you treat the data."


def anonymous(
    posterior: Posterior, training: Training | None, groups: str | Iterable[str] | None
) -> Posterior:
    """Return it with no group's name or effect, but for the larger groups of some factors."""
    design = posterior.design
    for reason in filter(None, (*(term.needs_rows for term in design.terms), *_stateful(design))):
        raise ValueError(
            f"This fit can't be saved without its rows, because {reason}. {_KEEP_ROWS}"
        )
    named = [groups] if isinstance(groups, str) else list(groups or ())
    known = [
        *design.groupings,
        *(n for n in design.predictors if not design.columns[n].is_only_group),
    ]
    for name in set(named) - set(known):
        raise _messages.unknown("factor in groups=", name, known)
    _require_no_individuals(design, named)
    if training is not None:
        _require_no_rare_levels(design, training, named)
    # Variables that the user has added may hold anything.
    labels = tuple(f"{term.label}_" for term in design.terms)
    unknown = {name for name in posterior.extras if not name.startswith(labels)}
    unknown -= {term.label for term in design.terms}
    unknown -= set(design.serial.labels if design.serial else ())
    draws = {name: values for name, values in posterior.draws.items() if name not in unknown}
    kept = {
        name: (grouping.sizes >= LEAST_GROUP_ROWS) & (name in named)
        for name, grouping in design.groupings.items()
    }
    return replace(posterior, draws=draws).with_levels(kept)


def _require_no_individuals(design: Design, named: list[str]) -> None:
    """Refuse an ordinary factor whose levels may be people, since it needs their names."""
    for name, levels in _ordinary_factors(design).items():
        if name not in named and (levels > _MOST_CATEGORIES or name in design.groupings):
            raise ValueError(
                f"Column {name!r} has {levels} levels, which may be individuals, and an ordinary "
                f"factor can't be saved without their names. Use it only as in (1|{name}); or, if "
                f"its levels may be shared, save with groups={[*named, name]!r}."
            )


class Rare(NamedTuple):
    """A coefficient that rests on a few rows: of a level, a cell or an indicator.

    Attributes
    ----------
    term : Term
    values : DataFrame
        The columns that sort the rows into kinds, for each row that has any weight.
    sizes : Series
        The people in each row's kind.
    """

    term: Term
    values: pd.DataFrame
    sizes: pd.Series

    def describe(self, row: int) -> str:
        """Say that the kind of the row with this label is too small."""
        values = self.values.loc[[row]].items()
        level = " and ".join(f"{name} = {_messages.listing(x)}" for name, x in values)
        return (
            f"The term {self.term.name} has only {_messages.rows(int(self.sizes[row]))} like "
            f"{level}, so its coefficient would give away their values."
        )


def rare_kinds(design: Design, training: Training) -> Iterator[Rare]:
    """Yield each term that has a coefficient for under `LEAST_LEVEL_ROWS` people."""
    scope, weights = design.scope(training.frame), training.observed.weights
    counts = np.sign(weights) if np.any(weights % 1) else weights
    for term in design.terms:
        if parts := dict(_partitions(term, scope)):
            columns = [name for name in expressions.variables(*parts) if name in design.columns]
            sizes = pd.Series(counts).groupby(list(parts.values())).transform("sum")[counts > 0]
            if sizes.min() < LEAST_LEVEL_ROWS:
                yield Rare(term, training.frame[columns].reset_index(drop=True)[counts > 0], sizes)


def _require_no_rare_levels(design: Design, training: Training, named: list[str]) -> None:
    for rare in rare_kinds(design, training):
        if not set(rare.values) <= set(named):
            raise ValueError(
                f"{rare.describe(int(rare.sizes.idxmin()))} Merge that level with another and fit "
                f"again; or, if it may be shared, save with "
                f"groups={list(dict.fromkeys([*named, *rare.values]))!r}."
            )


def _partitions(term: Term, scope: Scope) -> Iterator[tuple[Node, np.ndarray]]:
    """Yield each part of a term that sorts the rows into kinds, with every row's kind."""
    if isinstance(term, Smooth) and term.by and term.levels:
        yield term.by, scope.codes(term.by, term.levels)
    for atom in term.atoms if isinstance(term, Fixed | Ordinal) else ():
        if isinstance(atom, Factor):
            yield atom.node, scope.codes(atom.node, atom.levels)
        elif atom.width == 1:
            values = pd.Series(scope.numbers(atom.node))
            is_usual = (values == values.mode()[0]).to_numpy()
            # An indicator, or a dose that few have had.
            if is_usual.mean() >= 0.5:
                yield atom.node, is_usual


def _ordinary_factors(design: Design) -> dict[str, int]:
    """Return each one's number of levels."""
    found = {name: len(column.levels) for name, column in design.columns.items() if column.levels}
    for term in design.terms:
        coded = [(a.node, getattr(a, "levels", ())) for a in getattr(term, "atoms", ())]
        coded += [(getattr(term, "by", None), getattr(term, "levels", ()))]
        # Those that are computed, as C(round(x)) is, go by the name of their first column.
        for node, levels in (pair for pair in coded if pair[0] and len(pair[1]) > 2):
            for name in [n for n in expressions.variables(node) if n in design.columns][:1]:
                found[name] = max(len(levels), found.get(name, 0))
    return found


def _stateful(design: Design) -> list[str]:
    roots = [part.node for term in design.terms for part in term.plan.parts]
    roots += [design.serial.time] if design.serial else []
    called = (function_of(node) for root in roots for node in expressions.walk(root))
    own = (name for name in called if hasattr(design.names.get(name), "__stateful_transform__"))
    return [f"{name}() keeps a state of its own" for name in own]


def named_factors(design: Design) -> list[str]:
    """Return the factors whose level names a design holds."""
    ordinary = list(_ordinary_factors(design))
    return list(
        dict.fromkeys(ordinary + [name for name, g in design.groupings.items() if g.levels])
    )

"""`Design`: all that defines a model, and none of its rows."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.blocks import Coords, Correlated, Pooled, PriorBlock
from bambi_sas.design.columns import Column
from bambi_sas.design.groups import Group, Grouping
from bambi_sas.design.prior import Prior
from bambi_sas.design.scope import Scope
from bambi_sas.design.serial import Serial
from bambi_sas.design.terms import Constant, Fixed, Term
from bambi_sas.formula import expressions, frames
from bambi_sas.formula.plans import OWN_BLOCK
from bambi_sas.response.families import FAMILIES, HURDLE, KNOWN_ERROR, Family, Role
from bambi_sas.response.links import LINKS, Link
from bambi_sas.response.response import Response

_CURVES = ("bs", "poly", "hsgp")
DEFAULT_CORRELATION = Prior.of("LKJ", eta=2)


@dataclass(frozen=True)
class Options:
    """The keywords of `Model` that have these names."""

    potentials: Any = None
    dropna: bool = False
    auto_scale: bool = True
    noncentered: Any = True
    center_predictors: bool = True


@dataclass(frozen=True, eq=False)
class Design:
    """The PyMC graph, the fast density and the predictions are each derived from this.

    Attributes
    ----------
    formulas : tuple of str
        As they were typed. Their meaning is in ``response`` and ``terms``.
    response : Response
    links : dict of str to Link
        By parameter.
    names : dict
        The user's own functions and constants.
    options : Options
    columns : dict of str to Column
        The covariates: those on the right sides, then any that the response needs.
    terms : tuple of Term
    information : dict of str to float
        Roughly, the Fisher information that one row gives each linear predictor.
    correlations : dict of str to Prior
        The user's priors of correlated effects.
    labels : dict of str to str
        The names in the results of the response, under "", and of parameters with formulas.
    rows : int
        How many it was learnt from.
    baseline : tuple of float
        The mean and SD of their responses.
    holds_values : bool
        Whether knots or priors are training values, as in format 1.
    serial : Serial, optional
    imputations : int
        How many imputed copies of the rows it is fitted to.
    """

    formulas: tuple[str, ...]
    response: Response
    links: dict[str, Link]
    names: dict[str, Any]
    options: Options
    columns: dict[str, Column] = field(default_factory=dict)
    terms: tuple[Term, ...] = ()
    information: dict[str, float] = field(default_factory=dict)
    correlations: dict[str, Prior] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    baseline: tuple[float, float] = (0.0, 1.0)
    holds_values: bool = False
    serial: Serial | None = None
    imputations: int = 1

    @property
    def copula(self) -> Serial | None:
        """The ``ar()`` or ``track()`` of the training rows."""
        return None if self.serial is None or self.serial.is_followed else self.serial

    @property
    def serial_blocks(self) -> list[PriorBlock]:
        """The priors of any ``ar()`` or ``track()``."""
        return self.serial.blocks if self.serial else []

    @property
    def all_blocks(self) -> list[PriorBlock]:
        """The priors of the terms, and then those."""
        return [*self.blocks, *self.serial_blocks]

    @property
    def family(self) -> Family:
        """The family's record."""
        return FAMILIES[self.response.family]

    @property
    def roles(self) -> dict[str, Role]:
        """Every parameter: the family's, then any hurdle, then any known error."""
        hurdle = {self.response.zeros: HURDLE} if self.response.has_hurdle else {}
        return (
            self.family.roles | hurdle | ({"se": KNOWN_ERROR} if self.response.adds_sigma else {})
        )

    @functools.cached_property
    def constants(self) -> dict[str, Constant]:
        """The parameters that have no formula."""
        return {term.parameter: term for term in self.terms if isinstance(term, Constant)}

    @property
    def varying(self) -> list[str]:
        """The parameters that have a formula."""
        return [name for name in self.roles if name not in self.constants]

    def link(self, parameter: str) -> Link:
        """Return the link of a parameter's linear predictor; for a constant, the usual one."""
        usual = LINKS[self.roles[parameter].link]
        return usual if parameter in self.constants else self.links[parameter]

    @property
    def has_usual_links(self) -> bool:
        """Whether the family's parameters have the links that its kernels expect."""
        return all(self.link(name) == LINKS[role.link] for name, role in self.family.roles.items())

    def terms_of(self, parameter: str) -> list[Term]:
        """Return one parameter's terms."""
        return [term for term in self.terms if term.parameter == parameter]

    def intercept(self, parameter: str) -> Term | None:
        """Return a parameter's intercept, if it has one."""
        own = self.terms_of(parameter)
        return next((term for term in own if isinstance(term, Fixed) and not term.atoms), None)

    @functools.cached_property
    def groups(self) -> list[Group]:
        """The group effects."""
        return [term for term in self.terms if isinstance(term, Group)]

    @functools.cached_property
    def groupings(self) -> dict[str, Grouping]:
        """The factors that group effects vary by."""
        return {term.grouping.name: term.grouping for term in self.groups}

    @property
    def coarse_to_fine(self) -> list[str]:
        """Those factors, by their numbers of groups."""
        return sorted(self.groupings, key=lambda name: self.groupings[name].fineness)

    def columns_only_of(self, factors: Collection[str]) -> list[str]:
        """Return the columns that do nothing but name the groups of some factors."""
        others = {
            n for name, x in self.groupings.items() if name not in factors for n in x.variables
        }
        return [name for name, x in self.columns.items() if x.is_only_group and name not in others]

    @functools.cached_property
    def group_dims(self) -> dict[str, str]:
        """The factor of each dimension in the results that runs over groups."""
        return {next(iter(term.coords)): term.grouping.name for term in self.groups}

    @functools.cached_property
    def blocks(self) -> dict[PriorBlock, list[Term]]:
        """The priors, each with the terms that it covers."""
        found: dict[PriorBlock, list[Term]] = {}
        for term in self.terms:
            joined = [g for g in self.groups if g.plan.block and g.plan.block == term.plan.block]
            if sum(each.width for each in joined) < 2:
                found |= {block: [term]} if (block := term.block()) else {}
            elif term is joined[0]:
                found[self._correlated(joined)] = list(joined)
        return found

    def _correlated(self, joined: list[Group]) -> Correlated:
        factor, block = joined[0].grouping.name, joined[0].plan.block
        is_only = all(g.plan.block in ("", block) for g in self.groups if g.grouping.name == factor)
        full = block.removeprefix(OWN_BLOCK) if block[0] == OWN_BLOCK else f"{block}|{factor}"
        label = f"{factor if is_only else full}_corr".replace("/", SLASH)
        names = [f"{g.parameter}_{n}".removeprefix("mu_") for g in joined for n in g.column_names]
        members = tuple(own for term in joined if isinstance(own := term.block(), Pooled))
        eta = self.correlations.get(label, DEFAULT_CORRELATION).args["eta"]
        return Correlated(label, members, tuple(names), float(eta))

    @functools.cached_property
    def variables(self) -> dict[str, Coords]:
        """Every variable of the priors, in the order of the results: constants come last."""
        ordered = sorted(self.blocks, key=lambda block: isinstance(self.blocks[block][0], Constant))
        ordered += self.serial_blocks
        return {name: coords for block in ordered for name, coords in block.variables.items()}

    @functools.cached_property
    def predictors(self) -> list[str]:
        """The columns on the right sides."""
        nodes = (part.node for term in self.terms for part in term.plan.parts + term.plan.grouping)
        named = set(expressions.variables(*nodes))
        return [name for name in self.columns if name in named]

    @property
    def used(self) -> list[str]:
        """All the columns that the model uses."""
        own = [*self.columns, self.response.column, *self.response.annotations]
        return list(dict.fromkeys(own + self.serial_columns))

    @property
    def serial_columns(self) -> list[str]:
        """The columns that say whose a row is, and when."""
        return self.serial.columns if self.serial else []

    def with_terms(self, terms: Iterable[Term]) -> "Design":
        """Return it with other terms."""
        return replace(self, terms=tuple(terms))

    def with_grouping(self, grouping: Grouping) -> "Design":
        """Return it with other levels of one factor."""
        own = (term for term in self.groups if term.grouping.name == grouping.name)
        changed: dict[Term, Term] = {term: replace(term, grouping=grouping) for term in own}
        return self.with_terms(changed.get(term, term) for term in self.terms)

    def scope(self, frame: pd.DataFrame) -> Scope:
        """Return what terms need to evaluate some rows."""
        return Scope(frame, self.columns, self.names)

    def read(self, data: Any, required: Collection[str], optional: Collection[str] = ()) -> Any:
        """Return the named columns of new data in plain form, checked against the training data."""
        data = frames.as_pandas(data)
        names = [n for n in self.used if n in required or (n in optional and n in data.columns)]
        factors = [name for name, column in self.columns.items() if column.is_factor]
        numeric = [name for name in self.columns if name not in factors]
        frame = tidy(self, data, names, factors, numeric, self.predictors)
        for name in names:
            if name in self.columns and self.columns[name].levels:
                known = self.columns[name].as_known_levels(values := frame[name])
                frame = frame if known is values else frame.assign(**{name: known.array})
        return frame

    def warn_of_extrapolation(self, frame: pd.DataFrame) -> None:
        """Warn of rows where a curve, or a number that had two values, is beyond its range."""
        binary = [name for name in self.predictors if len(self.columns[name].marks) == 2]
        reasons = dict.fromkeys(binary, "It had only two values: is it coded the same way?")
        for term in self.terms:
            curves = (node for node in term.plan.nodes if expressions.function_of(node) in _CURVES)
            unsure = f"{term.name} says nothing of what happens there."
            reasons |= dict.fromkeys(expressions.variables(*curves), unsure)
        smoothed = (name for term in self.terms for name in term.smoothed)
        reasons |= dict.fromkeys(smoothed, "Smooths continue there as straight lines.")
        for name, reason in reasons.items():
            if name in frame and name in self.columns and len(self.columns[name].limits):
                low, high = self.columns[name].limits
                if outside := np.sum((x := frame[name].to_numpy()) != x.clip(low, high)):
                    _messages.warn(
                        f"Column {name!r} is outside its training range, {low:.4g} to {high:.4g}, "
                        f"in {_messages.rows(outside)}. {reason}"
                    )


# PyMC and xarray refuse a slash in a name, and PyMC a colon at its end, so look-alikes stand in.
SLASH, COLON = "\N{DIVISION SLASH}", "\N{RATIO}"


def readable(label: Any) -> str:
    """Return a label as the user typed it."""
    return str(label).replace(SLASH, "/").replace(COLON, ":")


def tidy(
    design: Design,
    data: pd.DataFrame,
    names: list[str],
    factors: Collection[str],
    numeric: Collection[str],
    predictors: Collection[str],
) -> pd.DataFrame:
    """Copy the named columns in plain form, with what the response needs of its own."""
    response, serial = design.response, design.serial
    high = [response.high] if isinstance(response.high, str) else []
    own = [
        response.column,
        *response.covariates,
        response.weights or "",
        str(response.trials),
        *high,
    ]
    labels = [response.status, serial.group if serial else None]
    return frames.tidy(
        data,
        names,
        factors={*factors, *response.survey_columns, *filter(None, labels)},
        numeric={*numeric, *own, *(serial.clock if serial else ())},
        unbounded={*response.bound_columns, *high} - set(predictors),
        optional=set(high) - set(predictors),
        dropna=design.options.dropna,
    )

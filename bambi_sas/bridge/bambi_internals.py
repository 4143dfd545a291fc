"""All use of Bambi's internals. ``tests/test_contracts.py`` holds Bambi to it."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import bambi as bmb
import numpy as np
import pymc as pm
from bambi import terms as bambi_terms
from bambi.backend.pymc import PyMCModel
from bambi.defaults import get_builtin_family
from bambi.defaults.families import BUILTIN_FAMILIES as BUILTIN_FAMILIES
from bambi.families.univariate import Gaussian as Gaussian
from bambi.model_components import ConstantComponent, DistributionalComponent

from bambi_sas.design import naming
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.terms import Offset, Term

built_in_family = get_builtin_family


def is_called_by(module: str, depth: int = 1) -> bool:
    """Say whether the caller of the calling function is in one of Bambi's modules.

    Bambi has no hook by which a family or a model could answer one of its tools differently.
    """
    return sys._getframe(depth + 1).f_globals.get("__name__", "").startswith(module)


class _Likelihood(bmb.Likelihood):
    """``bmb.interpret`` takes the parent for the mean, so to it the parent is another variable."""

    @property
    def parent(self) -> str:
        return naming.CENTRE if is_called_by("bambi.interpret") and self.is_ours else self._parent

    @parent.setter
    def parent(self, value: str) -> None:
        self._parent = value

    @property
    def is_ours(self) -> bool:
        # The family may also have been lent to a plain Bambi model.
        model = sys._getframe(2).f_locals.get("model")
        return isinstance(getattr(model, "parameters", None), _Parameters)


def for_our_model(family: bmb.Family) -> bmb.Family:
    """Return a family of which ``bmb.interpret`` will show the response, not the location."""
    old = family.likelihood
    family.likelihood = _Likelihood(old.name, old.params, old.parent, old.dist)
    return family


class _Parameters(dict):
    """Lets ``bmb.interpret`` take ``target="median"``."""

    def __missing__(self, name: str) -> Any:
        if name != "median":
            raise KeyError(name)
        return SimpleNamespace(alias=naming.MEDIAN)


class _View:
    """One of our terms, as Bambi's tools see a term."""

    categorical, levels, term = False, None, None

    def __init__(self, ours: Term, columns: Callable[[Term], np.ndarray]) -> None:
        self._ours, self._columns, self._prior = ours, columns, ours.prior
        self._alias = None if ours.label == self.name else ours.label

    @property
    def name(self) -> str:
        return (
            f"{self._ours.parameter}_{self._ours.name}"
            if self._ours.parameter != "mu"
            else self._ours.name
        )

    @property
    def kind(self) -> str:
        if isinstance(self._ours, Offset):
            return "offset"
        return "numeric" if self._ours.plan.parts else "intercept"

    @property
    def coords(self) -> dict[str, Any]:
        return self._ours.coords

    @property
    def data(self) -> np.ndarray:
        return self._columns(self._ours).squeeze()


class _CommonView(_View, bambi_terms.CommonTerm):
    pass


class _OffsetView(_View, bambi_terms.OffsetTerm):
    pass


class _GroupView(_View, bambi_terms.GroupSpecificTerm):
    _ours: Group

    @property
    def groups(self) -> list[str]:
        return list(self._ours.grouping.levels)


_VIEWS: dict[type, type[_View]] = {Group: _GroupView, Offset: _OffsetView}


class Base(bmb.Model):
    """Bambi's model, whose parameters and response are views of a `Design`."""

    _design: Design

    def _dense_columns(self, term: Term) -> np.ndarray:
        raise NotImplementedError

    @property
    def _components(self) -> dict[str, Any]:
        design, found = self._design, _Parameters()
        for name in design.roles:
            if name in design.constants:
                found[name] = ConstantComponent(name, design.constants[name].prior, self)
                label = design.constants[name].label
            else:
                nothing = SimpleNamespace(common=None, group=None)
                found[name] = DistributionalComponent(name, nothing, {}, self, name == "mu")
                for term in design.terms_of(name):
                    view = _VIEWS.get(type(term), _CommonView)
                    found[name].terms[term.name] = view(term, self._dense_columns)
                # So that bmb.interpret's grids have every covariate, even one inside the response.
                covariates = SimpleNamespace(factor=None, var_names=set(design.columns))
                nothing.common = SimpleNamespace(terms={"covariates": covariates})
                label = design.labels[name]
            found[name].alias = None if label == name else label
        return found

    @property
    def _response_component(self) -> Any:
        return SimpleNamespace(
            term=SimpleNamespace(name=self._design.labels[""], alias=None, coords={})
        )


def backend_for(graph: pm.Model, by_row: list[str]) -> PyMCModel:
    """Return Bambi's runner of inference methods. The variables ``by_row`` are not to be kept."""
    backend = PyMCModel()
    backend.model = graph
    backend.spec = SimpleNamespace(
        family=SimpleNamespace(likelihood=SimpleNamespace(params=by_row))
    )
    return backend


@contextlib.contextmanager
def without_deprecation_noise() -> Iterator[None]:
    """Hide xarray's warning about an attribute that Bambi reads: users can do nothing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DataTree.ds is deprecated", FutureWarning)
        yield

"""All use of Bambi's internals. ``tests/test_contracts.py`` holds Bambi to it."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import bambi as bmb
import numpy as np
from bambi import terms as bambi_terms
from bambi.defaults import get_builtin_family
from bambi.defaults.families import BUILTIN_FAMILIES as BUILTIN_FAMILIES
from bambi.families.univariate import Gaussian as Gaussian
from bambi.interpret import effects as interpret
from bambi.interpret.utils import TargetInfo
from bambi.model_components import ConstantComponent, DistributionalComponent

from bambi_sas.bridge import priors
from bambi_sas.design import naming
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.terms import Offset, Term

built_in_family = get_builtin_family


# The kind of prediction by which `bmb.interpret` asks our model for the response's centres.
CENTRES = "response_centres"


def link_functions(link: bmb.Link) -> tuple[Callable[..., Any], ...]:
    """Return a link, its inverse, and that inverse for graphs: as ``bmb.Link`` takes them."""
    return link.link, link.linkinv, link.linkinv_backend


class LinkScaled(Gaussian):
    """A family whose default priors, in plain Bambi, follow the response on its link's scale."""


class _Scaler(bmb.models.PriorScaler):
    """Bambi's own takes the response as it is, or not at all."""

    def __init__(self, model: bmb.Model) -> None:
        super().__init__(model)
        if isinstance(model.family, LinkScaled) and model.family.name != "sinhasinh":
            values = np.reshape(self.response_term.data, (len(model.data), -1))[:, 0]
            linked = model.family.link["mu"].link(values)
            self.response_mean, self.response_std = np.mean(linked), np.std(linked)


class _View:
    """One of our terms, as Bambi's tools see a term."""

    categorical, levels, term = False, None, None

    def __init__(self, ours: Term, columns: Callable[[Term], np.ndarray]) -> None:
        self._ours, self._columns, self._prior = ours, columns, priors.as_bambis(ours.prior)
        self._alias = None if ours.label == self.name else ours.label

    @property
    def name(self) -> str:
        prefix = "" if self._ours.parameter == "mu" else f"{self._ours.parameter}_"
        return prefix + self._ours.name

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
        design, found = self._design, {}
        for name in design.roles:
            if name in design.constants:
                found[name] = ConstantComponent(
                    name, priors.as_bambis(design.constants[name].prior), self
                )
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


def _target_of(model: Base, target: str) -> TargetInfo:
    """Tell `bmb.interpret` where the mean and the median are: it would take ``mu`` for the mean."""
    if target not in ("mean", "median"):
        return interpret.resolve_target.dispatch(object)(model, target)
    name = naming.CENTRE if target == "mean" else naming.MEDIAN
    label = model._design.labels[""] if target == "mean" else name
    return TargetInfo(label, name, "posterior", CENTRES)


# Bambi has no hook for either, so we add two. Neither changes what it does for any other model.
bmb.models.PriorScaler = _Scaler
interpret.resolve_target = functools.singledispatch(interpret.resolve_target)
interpret.resolve_target.register(Base, _target_of)

"""`Model`, our subclass of Bambi's."""

import functools
import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats import residual_r2

from bambi_sas import _messages
from bambi_sas.bridge import bambi_internals, families, formulas
from bambi_sas.bridge.priors import as_ours
from bambi_sas.design import defaults, printing
from bambi_sas.design import priors as prior_tools
from bambi_sas.design.design import Design, Options
from bambi_sas.design.terms import Fixed, Term
from bambi_sas.design.training import Training, require_rows
from bambi_sas.engine import fitting
from bambi_sas.formula import namespace
from bambi_sas.graphs import model as graph
from bambi_sas.graphs import sampling
from bambi_sas.learning import aliases, learning
from bambi_sas.posterior import idata as groups
from bambi_sas.posterior import predictors
from bambi_sas.posterior.posterior import ROW, Posterior


class Model(bambi_internals.Base):
    """A ``bambi.Model`` with scaled priors, response transforms, smooths and a fast sampler.

    Everything about the response is on the scale of the user's own column. Coefficients and
    parameters are on the model's scale.

    Parameters
    ----------
    formula : str or bambi.Formula
        See `bf`.
    data : pandas.DataFrame or polars.DataFrame, or a list of them
        It is not changed. The model keeps a copy of the columns that it uses. A list holds
        imputations of one data set, whose draws are pooled.
    family : str or bambi.Family, default "sinhasinh"
        Or "bccg", "bct" or one of Bambi's continuous families, such as "gaussian", "t" or "gamma".
    priors : dict, optional
        By the names that the summary prints, or nested as in Bambi. A number fixes a parameter.
    link : str or dict, optional
        Merged with the family's links.
    categorical : str or list of str, optional
        Columns to treat as factors although they hold numbers.
    potentials : list, optional
        As in Bambi.
    dropna : bool, default False
        Drop rows with a missing value in any column that is used, here and in new data.
    auto_scale : bool, default True
        If False, terms without a prior get Bambi's flat ones.
    noncentered : bool or dict, default True
        If False, group effects are sampled in the centred form.
    center_predictors : bool, default True
        Put the intercept's prior on its value at the mean of the predictors.
    extra_namespace : dict, optional
        Functions, constants and `Transform` objects for the formulas, besides the caller's own.
    """

    def __init__(
        self,
        formula: str | bmb.Formula,
        data: Any,
        family: str | bmb.Family = "sinhasinh",
        priors: Mapping[str, Any] | None = None,
        link: families.Links = None,
        categorical: str | list[str] | None = None,
        potentials: list[Any] | None = None,
        dropna: bool = False,
        auto_scale: bool = True,
        noncentered: bool | dict[str, bool] = True,
        center_predictors: bool = True,
        extra_namespace: Mapping[str, Any] | None = None,
    ) -> None:
        scope = {**namespace.callers_scope(), **(extra_namespace or {})}
        name, links, changed = families.read(family, link)
        design, training = learning.learn(
            formulas.texts_of(formula),
            data,
            name,
            links,
            [categorical] if isinstance(categorical, str) else categorical or [],
            Options(
                potentials and list(potentials), dropna, auto_scale, noncentered, center_predictors
            ),
            extra_namespace or {},
            lambda name: namespace.find(name, scope),
        )
        usual = ({} if auto_scale else as_ours(families.stock(name).default_priors)) | changed
        design = prior_tools.with_priors(
            design, {p: usual[p] for p in design.constants if p in usual}
        )
        self._adopt(
            prior_tools.with_priors(design, as_ours({} if priors is None else priors)), training
        )

    def _adopt(self, design: Design, training: Training | None) -> None:
        self._design, self._training, self.built = design, training, False
        self.backend: Any = None
        self.formula = formulas.unchecked(*design.formulas)
        self.family = families.as_bambis(design.response.family, design.links)
        for name, value in vars(design.options).items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        # Bambi's tools read the rows from here, but nothing of ours does.
        if name != "data":
            raise AttributeError(f"'Model' object has no attribute {name!r}")
        factors = [column.name for column in self._design.columns.values() if column.is_factor]
        self.data = require_rows(self._training, "model.data").frame.astype(
            dict.fromkeys(factors, "category")
        )
        return self.data

    def __reduce__(self) -> Any:
        return model_of, parts_of(self)

    def __str__(self) -> str:
        return printing.describe(self._design)

    def _dense_columns(self, term: Term) -> np.ndarray:
        scope = self._design.scope(require_rows(self._training, "A term's data").frame)
        return defaults.dense_columns(term, term.columns(scope))

    def set_priors(
        self,
        priors: Mapping[str, Any] | None = None,
        common: bmb.Prior | None = None,
        group_specific: bmb.Prior | None = None,
    ) -> None:
        """Set priors by name, or on all of ``mu``'s slopes or group effects."""
        design = self._design
        slopes = [t.name for t in design.terms_of("mu") if isinstance(t, Fixed) and t.atoms]
        blanket = dict.fromkeys(slopes if common else (), common) | (
            {"group_specific": group_specific} if group_specific else {}
        )
        design = prior_tools.with_priors(design, {"mu": as_ours(blanket)})
        self._adopt(
            prior_tools.with_priors(design, as_ours({} if priors is None else priors)),
            self._training,
        )

    @functools.wraps(bmb.Model.set_alias)
    def set_alias(self, aliases_: dict[str, Any]) -> None:  # noqa: D102
        self._adopt(aliases.with_aliases(self._design, aliases_), self._training)

    def build(self) -> None:
        """Build the PyMC model, as in Bambi. Other methods call this when they need it."""
        model = graph.build(self._design, require_rows(self._training, "The PyMC model"))
        # Bambi's tools, and its users, find the PyMC model here.
        self.backend = SimpleNamespace(model=model, fit=False, vi_approx=None)
        self.built = True

    def _graph(self) -> graph.Graph:
        if not self.built:
            self.build()
        return self.backend.model

    def fit(
        self,
        draws: int = 1000,
        tune: int | None = None,
        discard_tuned_samples: bool = True,
        omit_offsets: bool = True,
        include_mean: bool | None = None,
        include_response_params: bool = False,
        inference_method: str = "nutpie",
        init: str = "auto",
        n_init: int = 50000,
        chains: int | None = None,
        cores: int | None = None,
        random_seed: Any = None,
        nuts: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Sample the posterior, and warn once if anything is wrong with it.

        Parameters
        ----------
        draws : int, default 1000
            In each chain.
        tune : int, optional
            Warm-up draws. By default, what the model's size and structure call for.
        inference_method : str, default "nutpie"
            Or "pymc", "numpyro", "blackjax", "laplace" or "vi", with the keywords of PyMC.
        chains : int, default 4
        cores : int, optional
            By default, one for each chain if there are enough. It does not change the draws.
        random_seed : int or numpy.random.Generator, optional
        nuts : dict, optional
            nutpie's settings, such as ``target_accept`` or ``maxdepth``.
        omit_offsets, include_mean, include_response_params
            As in Bambi.
        discard_tuned_samples, init, n_init
            As in Bambi, for methods other than nutpie.
        **kwargs
            ``progressbar``, ``target_accept``, ``retries=False`` to keep a poor first run, and
            ``surrogate=False`` to sample the exact likelihood however many rows there are.

        Returns
        -------
        xarray.DataTree
            Its ``log_likelihood`` group is computed when it is first read. With
            ``inference_method="vi"``, the approximation instead, as in Bambi.
        """
        kwargs |= {"discard_tuned_samples": discard_tuned_samples, "init": init, "n_init": n_init}
        kwargs |= {"inference_method": inference_method, "random_seed": random_seed, "nuts": nuts}
        outcome = sample(self, draws=draws, tune=tune, chains=chains, cores=cores, **kwargs)
        if outcome.complaint:
            _messages.warn(outcome.complaint)
        if outcome.approximation is not None:
            self.backend.vi_approx = outcome.approximation
            return outcome.approximation
        idata = groups.assembled(outcome.sampled, self._training, outcome.others)
        if include_response_params or include_mean:
            self.predict(idata)
        return idata

    def _rows(
        self, idata: xr.DataTree, data: Any, new_groups: str, need: str
    ) -> tuple[Posterior, pd.DataFrame]:
        posterior = groups.sampled_of(self._design, idata).posterior
        if data is None:
            return posterior, require_rows(self._training, "data=None").frame
        return posterior, predictors.read(posterior, data, new_groups, need)

    def predict(
        self,
        idata: xr.DataTree,
        kind: str = "response_params",
        data: Any = None,
        inplace: bool = True,
        include_group_specific: bool = True,
        sample_new_groups: bool | None = None,
        random_seed: Any = None,
    ) -> xr.DataTree | None:
        """Add parameters to ``posterior`` and, for ``kind="response"``, draws of the response.

        As in Bambi, except that the draws are on the user's scale, and that the posterior also
        gets ``response_mean``: the expected response, which ``mu`` is not.
        """
        if kind not in ("response_params", "response", bambi_internals.CENTRES):
            raise _messages.unknown("kind", kind, ("response_params", "response"))
        new_groups = (
            "typical" if not include_group_specific else "sample" if sample_new_groups else "error"
        )
        posterior, frame = self._rows(
            idata, data, new_groups, "response" if kind == "response" else "parameters"
        )
        choice = (new_groups, () if include_group_specific else self._design.groupings)
        found = groups.parameters(posterior, frame, *choice)
        if set(self._design.response.covariates) <= set(frame.columns):
            found |= groups.centres(posterior, frame, kind == bambi_internals.CENTRES, *choice)
        result = idata if inplace else idata.copy(deep=True)
        result["posterior"] = (
            idata["posterior"].to_dataset().drop_dims(ROW, errors="ignore").assign(found)
        )
        if kind == "response":
            simulated = groups.responses(posterior, frame, random_seed, *choice)
            groups.put(result, "posterior_predictive", simulated)
        return None if inplace else result

    def compute_log_likelihood(
        self, idata: xr.DataTree, data: Any = None, inplace: bool = True
    ) -> xr.DataTree | None:
        """Add the ``log_likelihood`` group, with the Jacobian that puts it on the user's scale."""
        values = groups.log_likelihood(*self._rows(idata, data, "error", "observed"))
        result = idata if inplace else idata.copy(deep=True)
        groups.put(result, "log_likelihood", values)
        return None if inplace else result

    def compute_log_prior(self, idata: xr.DataTree, inplace: bool = True) -> xr.DataTree | None:
        """Add the ``log_prior`` group, for ``arviz.psense_summary``.

        It has the priors that you could choose otherwise, and not the distributions of group
        effects and wiggles given their SDs, which are the model's structure.
        """
        values = sampling.log_prior(groups.sampled_of(self._design, idata).posterior)
        result = idata if inplace else idata.copy(deep=True)
        result["log_prior"] = values
        return None if inplace else result

    def prior_predictive(
        self,
        draws: int = 500,
        var_names: list[str] | None = None,
        omit_offsets: bool = True,
        random_seed: Any = None,
    ) -> xr.DataTree:
        """Draw from the priors, as in Bambi, with the response on the user's scale."""
        rng, response = np.random.default_rng(random_seed), self._design.labels[""]
        prior, posterior = prior_draws(self, draws, rng)
        training = require_rows(self._training, "prior_predictive()")
        if var_names is None or set(var_names) - {*prior, response}:
            prior = prior.assign(groups.parameters(posterior, training.frame))
        for name in set(var_names or ()) - {*prior, response}:
            raise _messages.unknown("variable", name, [*prior, response])
        result = xr.DataTree.from_dict(
            {"prior": prior[[n for n in var_names or prior if n != response]]}
        )
        if var_names is None or response in var_names:
            groups.put(result, "prior_predictive", groups.responses(posterior, training.frame, rng))
        groups.put(result, "observed_data", groups.observed(posterior, training))
        return result

    @functools.wraps(bmb.Model.plot_priors)
    def plot_priors(self, *args: Any, **kwargs: Any) -> Any:  # noqa: D102
        self._graph()
        if len(args) < 2 and kwargs.get("var_names") is None:
            omits_groups = kwargs.get("omit_group_specific", True)
            hidden = {term.label for term in self._design.groups if omits_groups}
            kwargs["var_names"] = [name for name in self._design.variables if name not in hidden]
        return super().plot_priors(*args, **kwargs)

    def r2_score(self, idata: xr.DataTree, summary: bool = True) -> Any:
        """Return the residual R² of the expected response, on the user's scale.

        Where heavy tails make the mean unusable, it is of the median, with a warning.
        """
        observed = require_rows(self._training, "r2_score()").observed
        if observed.status.any():
            raise ValueError(
                f"Column {self._design.response.column!r} is censored in "
                f"{_messages.rows(np.count_nonzero(observed.status))}, whose residuals are "
                "unknown, so there is no R². Judge the fit by loo() or calibration()."
            )
        centre = groups.usable_centre(*self._rows(idata, None, "error", "observed"))
        centre, values = (_as_if_unweighted(x, observed.weights) for x in (centre, observed.values))
        found = {
            "posterior": xr.Dataset({"centre": (("chain", "draw", ROW), centre)}),
            "observed_data": xr.Dataset({"y": (ROW, values)}),
        }
        return residual_r2(xr.DataTree.from_dict(found), "centre", "y", summary=summary)


def _as_if_unweighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return values whose plain variance, along the last axis, is in step with the weighted one."""
    if np.ptp(weights) == 0:
        return values
    deviations = values - np.average(values, -1, weights, keepdims=True)
    return np.concatenate([sign * np.sqrt(weights) * deviations for sign in (1, -1)], axis=-1)


def take_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords of `Model` out of some options, and leave those of its ``fit``."""
    return {name: options.pop(name) for name in KEYWORDS if name in options}


def parts_of(model: Model) -> tuple[Design, Training | None]:
    """Return a model as it is now. Neither part ever changes."""
    if not isinstance(model, Model):
        raise ValueError("This needs a bambi_sas.Model. Build it with sas.Model(...).")
    return model._design, model._training


def model_of(design: Design, training: Training | None) -> Model:
    """Undo `parts_of`."""
    model = Model.__new__(Model)
    model._adopt(design, training)
    return model


def sample(model: Model, **options: Any) -> fitting.Outcome:
    """Sample a model, given the keywords of `Model.fit`."""
    training = require_rows(model._training, "Fitting")
    return fitting.sample(model._design, training, options, model._graph, KEYWORDS)


def prior_draws(model: Model, draws: int, random_seed: Any) -> tuple[xr.Dataset, Posterior]:
    """Draw the coefficients from their priors: as they are, and as a posterior."""
    return sampling.prior_draws(model._design, model._graph(), draws, random_seed)


KEYWORDS = [name for name in inspect.signature(Model.__init__).parameters if name != "self"]

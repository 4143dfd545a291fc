"""`Fit`: the public methods, which check their arguments and leave the work to other modules.

Those modules are imported when they are first used, so that scoring starts quickly.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bambi_sas import _messages, posterior, workflow
from bambi_sas.design.training import kept_rows, require_rows
from bambi_sas.formula import frames
from bambi_sas.posterior import conditioning, predictors, quantities, tables
from bambi_sas.posterior.diagnostics import Diagnostics
from bambi_sas.posterior.quantities import Quantity
from bambi_sas.storage import files, fits
from bambi_sas.storage.fits import Contents
from bambi_sas.workflow import visits
from bambi_sas.workflow.visits import Asked

if TYPE_CHECKING:
    import arviz as az
    import xarray as xr

    from bambi_sas.bridge.model import Model
    from bambi_sas.workflow.calibration import Sample
    from bambi_sas.workflow.checking import Finding
    from bambi_sas.workflow.effects import Request

type Names = str | Iterable[str] | None
type AsNew = Names | bool


class Fit:
    """A model with its posterior draws. Nothing that is done later to the model changes it.

    Everything about the response is on the scale of the user's own column; only coefficients and
    `params` are on the model's scale.

    Most methods return a *table*: a DataFrame with the input's index and covariates, an
    ``estimate``, and the posterior interval as ``lower`` and ``upper``. For `centiles`, `zscores`
    and `cdf` the estimate is posterior predictive; otherwise it is the posterior median. They share
    these arguments:

    - ``data``: any rows. By default, the training rows.
    - ``summary``: if False, return the draws, as xarray, instead of a table.
    - ``ci_prob``: the probability of the equal-tailed interval.
    - ``new_groups``: what to do with a group that the fit has not seen, or whose column is absent.
      "error" refuses it, "population" integrates its effects out, "typical" sets them to zero, and
      "sample" draws them.
    - ``as_new``: factors, such as ``["Subject"]``, or True for all, whose known groups are taken as
      unseen too. They get the population's answer, unless ``new_groups`` says otherwise.
    - ``given``: other rows of the same people, with their responses. The answer is conditional on
      them, and on no training row.

    Parameters
    ----------
    model : Model
    idata : xarray.DataTree
        What ``model.fit()`` returned.

    Attributes
    ----------
    candidates : pandas.DataFrame or None
        If `search` chose it, all the models that were tried. They are not saved.
    """

    candidates: pd.DataFrame | None = None

    def __init__(self, model: Model, idata: xr.DataTree) -> None:
        from bambi_sas.bridge.model import parts_of

        design, training = parts_of(model)
        self._hold(
            Contents(posterior.idata.sampled_of(design, idata), training, {}), is_loaded=False
        )
        self.idata = idata

    def _hold(self, contents: Contents, is_loaded: bool) -> None:
        self._sampled, self._training, self._others = contents
        self._posterior, self._is_loaded = self._sampled.posterior, is_loaded
        self._design = self._posterior.design

    def __reduce__(self) -> Any:
        return fit_of, (contents_of(self), self._is_loaded), {"candidates": self.candidates}

    def __repr__(self) -> str:
        return workflow.display.as_text(self._sampled, headline(self), self._is_loaded)

    def _repr_html_(self) -> str:
        return workflow.display.as_html(self._sampled, headline(self), self._is_loaded)

    @functools.cached_property
    def model(self) -> Model:
        """A copy of the model as it was fitted."""
        from bambi_sas.bridge.model import model_of

        return model_of(self._posterior.unfollowed().design, self._training)

    @functools.cached_property
    def idata(self) -> xr.DataTree:
        """The draws, as ArviZ's groups."""
        return posterior.idata.assembled(self._sampled, self._training, self._others)

    @property
    def diagnostics(self) -> Diagnostics:
        """The number of ``divergences``, the worst ``r_hat`` and the least ``ess_bulk``."""
        return self._sampled.diagnostics

    def _rows(self, data: Any, new_groups: str, need: str) -> pd.DataFrame:
        return self._asked(data, new_groups, need).frame

    def _asked(
        self, data: Any, new_groups: str, need: str, as_new: AsNew = None, given: Any = None
    ) -> Asked:
        if data is None and self._training and self._training.imputations:
            _messages.warn(
                "These are the rows of the first imputation. For others, pass them as data; "
                "averages(), effects() and loo() use them all."
            )
        return visits.asked(self._posterior, self._training, data, new_groups, need, given, as_new)

    def _columns(self, names: Names, data: Any, frame: pd.DataFrame) -> pd.DataFrame:
        """Return any columns, used by the model or not, for the rows of ``frame``."""
        if data is None:
            source = require_rows(self._training, "by=").source
        else:
            source = kept_rows(self._design, frames.as_pandas(data), frame.columns)
        return _columns_of(names, frame, source)

    def _result(
        self, asked: Asked, quantity: Quantity, summary: bool, ci_prob: float, **inner: Any
    ) -> Any:
        own, frame, new_groups, given = asked
        if not summary:
            return tables.draws_of(own, frame, quantity.draws, new_groups, given, **inner)
        found = tables.summary_of(own, frame, quantity, new_groups, ci_prob, given)
        return tables.table(self._design, frame, found, **inner)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Summarise the coefficients, on the model's scale.

        Returns
        -------
        pandas.DataFrame
            Unrounded ``mean, sd, lower, upper, ess_bulk, ess_tail, r_hat``, by ArviZ's labels.
        """
        return workflow.coefficients.summarise(self._posterior, self._posterior.draws, ci_prob)

    def hypothesis(self, hypothesis: str | Iterable[str], ci_prob: float = 0.95) -> pd.DataFrame:
        """Summarise any arithmetic on the names in `summary`, on the model's scale.

        Parameters
        ----------
        hypothesis : str or list of str
            Such as ``"diet[3] - diet[2] > 0"`` or ``"exp(10 * age)"``. It is never run as code.
        ci_prob : float, default 0.95

        Returns
        -------
        pandas.DataFrame
            The ``hypothesis``; the ``estimate`` (a median), ``lower`` and ``upper`` of its left
            side less its right; and the ``probability`` that an inequality is true.
        """
        return workflow.hypotheses.table(self._posterior, hypothesis, ci_prob)

    def group_effects(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Give each group's effects, on the scale of their parameter's link.

        Returns
        -------
        pandas.DataFrame
            ``group``, ``level``, ``param``, ``term``, ``estimate``, ``lower`` and ``upper``.
        """
        return workflow.coefficients.group_effects(self._posterior, ci_prob)

    def params(
        self,
        data: Any = None,
        *,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> Any:
        """Give the family's parameters, on the model's scale.

        Returns
        -------
        pandas.DataFrame or xarray.Dataset
            A table with a row for each input row and ``param``.
        """
        asked = self._asked(data, new_groups, "parameters", as_new)
        quantity = quantities.parameters(self._design)
        found = self._result(asked, quantity, summary, ci_prob, param=list(self._design.roles))
        return found if summary else found.to_dataset("param")

    def centiles(
        self,
        data: Any = None,
        probs: float | Sequence[float] = quantities.CENTILES,
        *,
        z: float | Sequence[float] | None = None,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> Any:
        """Give the responses below which the shares ``probs`` lie, or whose z-scores are ``z``.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
            A table with a row for each input row and ``prob``, or ``z``.
        """
        name, labels, scores = quantities.shares_and_scores(probs, z)
        asked = self._asked(data, new_groups, "response", as_new, given)
        return self._result(asked, quantities.centiles(scores), summary, ci_prob, **{name: labels})

    def chart(
        self,
        grid: Any,
        probs: float | Sequence[float] = quantities.CENTILES,
        *,
        z: float | Sequence[float] | None = None,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> pd.DataFrame:
        """Give a reference table, ready for ``to_csv``.

        Returns
        -------
        pandas.DataFrame
            The grid's columns; the parameters that best reproduce the centiles; a column for each
            centile, such as ``P3``, or for each of ``z``, such as ``-2 SD``; and ``z_error``, the
            parameters' largest error. They are empty where that is above 0.1.
        """
        lines = quantities.shares_and_scores(probs, z)
        own, frame, choice, _ = self._asked(grid, new_groups, "response", as_new)
        found = posterior.charts.columns(own, frame, choice, *lines)
        given = kept_rows(self._design, frames.as_pandas(grid), frame.columns)
        return given.rename(columns={name: f"{name}_input" for name in found}).assign(**found)

    def export(self, path: files.PathLike, grid: Any, *, new_groups: str = "error") -> float:
        """Write a reference that gives z-scores without Python, and holds no one's data.

        Parameters
        ----------
        path : str or path
            Ending in ``.xlsx`` for a workbook, ``.html`` for a page, or ``.csv`` for their table.
        grid : DataFrame
            Covariates. The file covers their combinations of levels, and each number's range.
        new_groups : str, default "error"

        Returns
        -------
        float
            The largest error found against `zscores`, between -4 and 4. It is under 0.02.
        """
        return workflow.exporting.export(self._posterior, self._training, path, grid, new_groups)

    def mean(
        self,
        data: Any = None,
        *,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> Any:
        """Give the expected response. It is ``inf``, with a warning, if the tails are too heavy.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
        """
        asked = self._asked(data, new_groups, "response", as_new, given)
        found = self._result(asked, quantities.MEAN, summary, ci_prob)
        if np.isinf(found["upper"] if summary else found).any():
            _messages.warn(
                f"The mean of {self._design.response.column!r} is infinite in some draws: the "
                "fitted tails are too heavy to have one, as under log() with t errors or delta "
                "below 0.5. Use the median, centiles(probs=0.5)."
            )
        return found

    def zscores(
        self,
        data: Any = None,
        *,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> Any:
        """Give each observed response's normal score.

        A rounded or bounded row gets that of its mid-probability. A censored one gets that of its
        limit, and the column ``bound`` says so.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
        """
        asked = self._asked(data, new_groups, "observed", as_new, given)
        observed = self._design.response.observe(asked.frame)
        marks = tables.bound_column(self._design, observed.status) if summary else {}
        return self._result(asked, quantities.zscores(observed), summary, ci_prob, **marks)

    def norms(
        self,
        grid: Any,
        scores: Any,
        *,
        interval: str = "z",
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> pd.DataFrame:
        """Give a norm table: what each raw score means, for each row of a grid.

        Parameters
        ----------
        grid : DataFrame
            The covariates, such as each age and sex.
        scores : sequence of float
            Raw scores, such as ``range(61)``. Half of those who tie with one count as below it.
        interval : {"z", "T", "percentile"}
            The column that ``lower`` and ``upper`` bound. They show how well the norms are known,
            not the test's error of measurement.
        ci_prob, new_groups, as_new
            As for the tables.

        Returns
        -------
        pandas.DataFrame
            The grid's columns, ``score``, ``percentile`` (0 to 100), ``z``, ``T`` (50 + 10 z),
            ``lower`` and ``upper``.
        """
        zscores = functools.partial(
            self.zscores, ci_prob=ci_prob, new_groups=new_groups, as_new=as_new
        )
        return workflow.norms.table(self._design, zscores, grid, scores, interval)

    def zgain(
        self,
        data: Any = None,
        *,
        group: str | None = None,
        time: str | None = None,
        ci_prob: float = 0.95,
        new_groups: str = "error",
    ) -> pd.DataFrame:
        """Give each row's z-score, given the same individual's earlier rows in ``data``.

        Every individual is taken as new, so a first visit gets the population's z-score.

        Parameters
        ----------
        data : DataFrame, optional
        group, time : str, optional
            Under group effects, the columns that name individuals and that order their visits, by
            numbers or dates. A fit with ``ar()`` or ``track()`` knows them.
        ci_prob : float, default 0.95
        new_groups : str, default "error"
            For any other factor, such as a site.

        Returns
        -------
        pandas.DataFrame
            A table.
        """
        frame, _, found = visits.gains(
            self._posterior,
            self._training,
            data,
            (group, time),
            new_groups,
            quantities.interval(ci_prob),
        )
        status = self._design.response.observe(frame).status
        return tables.table(self._design, frame, found, **tables.bound_column(self._design, status))

    def cdf(
        self,
        data: Any = None,
        *,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> Any:
        """Give the share of the population below each observed response.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
        """
        z = self.zscores(
            data,
            summary=summary,
            ci_prob=ci_prob,
            new_groups=new_groups,
            as_new=as_new,
            given=given,
        )
        if not summary:
            return z.copy(data=special.ndtr(z.data, out=z.data))
        return z.assign(**{name: special.ndtr(z[name].to_numpy()) for name in z.columns[-3:]})

    def predict(
        self,
        data: Any = None,
        random_seed: Any = None,
        *,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> xr.DataArray:
        """Draw a new response for each row under each posterior draw.

        Under ``ar()`` or ``track()``, rows that say whose they are, and when, get correlated paths.

        Returns
        -------
        xarray.DataArray
            With dimensions ``(chain, draw, __obs__)``.
        """
        own, frame, choice, known = asked = self._asked(data, new_groups, "response", as_new, given)
        visits.require_earlier(asked)
        values = conditioning.responses(own, frame, random_seed, choice, given=known)
        drawn = own.labelled(values, tables.row_labels(frame))
        return drawn.rename(self._design.response.column)

    def harmonise(self, data: Any = None, *, new_groups: str = "error") -> pd.Series:
        """Give the response that would have each row's z-score in the typical group.

        Returns
        -------
        pandas.Series
        """
        if not self._design.groups:
            raise ValueError(
                "harmonise() needs a group effect, such as (1|site), and this fit has none."
            )
        frame = self._rows(data, new_groups, "observed")
        quantity = quantities.zscores(self._design.response.observe(frame))
        z = tables.estimates(self._posterior, frame, quantity, new_groups)
        typical = self._posterior.without_levels(self._design.groupings)
        found = predictors.by_row(typical, frame, quantities.response_at(z), "typical")
        return pd.Series(found, frame.index, name=self._design.response.column)

    def _request(
        self, data: Any, of: Any, by: Names, new_groups: str, as_new: AsNew, *options: Any
    ) -> Request:
        if data is None:
            copies = require_rows(self._training, "A call with no data").copies
            predictors.require_choice(new_groups)
            _, own, choice = visits.taken_as_new(self._posterior, new_groups, as_new)
            read = [Asked(own, each.frame, choice) for each in copies]
            sources = [each.source for each in copies]
        else:
            sources = workflow.effects.copies_of(self._design, data)
            read = [self._asked(each, new_groups, "weighted", as_new) for each in sources]
            sources = [kept_rows(self._design, each, read[0].frame.columns) for each in sources]
        cells = [_columns_of(by, x.frame, source) for x, source in zip(read, sources, strict=True)]
        return workflow.effects.Request.of_copies(read, cells, of, *options)

    def averages(
        self,
        data: Any = None,
        of: Any = "mean",
        by: Names = None,
        *,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> Any:
        """Describe the population that the rows of ``data`` make up.

        Parameters
        ----------
        data : DataFrame, optional
            One row gives the conditional quantity. Any weights apply. After multiple imputation
            it may be a list, with a frame for each; by default, each draw takes its own rows.
        of : str, float, `above` or a list of them, default "mean"
            "mean", "sd", "median", a centile's probability such as 0.9, or ``above(15)``.
        by : str or list of str, optional
            Columns that split the rows into several populations.
        summary, ci_prob, new_groups, as_new
            As for the tables.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
            The columns of ``by``, then ``of``, ``estimate``, ``lower`` and ``upper``. With `above`,
            ``t`` is its threshold. With group effects, ``groups`` says if the answer is for the
            known groups or for their population.
        """
        return workflow.effects.averaged(
            self._request(data, of, by, new_groups, as_new, summary, ci_prob)
        )

    def effects(
        self,
        variable: str | Mapping[str, Sequence[Any]],
        data: Any = None,
        of: Any = "mean",
        by: Names = None,
        ratio: bool = False,
        *,
        pairwise: bool = False,
        summary: bool = True,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> Any:
        """Give the change in `averages` when a variable is set otherwise in every row.

        Parameters
        ----------
        variable : str or dict
            For a factor, each level is compared with the reference; for a number, the result is
            the slope. ``{"age": [30, 50]}`` compares each later value with the first.
        data, of, by
            As for `averages`.
        ratio : bool, default False
            Give ratios, not differences. A slope is then the ratio for each unit.
        pairwise : bool, default False
            Compare every pair of levels or values. The intervals don't allow for their number.
        summary, ci_prob, new_groups, as_new
            As for the tables.

        Returns
        -------
        pandas.DataFrame or xarray.DataArray
            As for `averages`, with a ``contrast`` too.
        """
        name, values = workflow.effects.settings_of(self._design, variable)
        if data is not None and values is not None:
            copies = workflow.effects.copies_of(self._design, data)
            data = [x if name in x.columns else x.assign(**{name: values[0]}) for x in copies]
        return workflow.effects.changed(
            self._request(data, of, by, new_groups, as_new, summary, ci_prob),
            variable,
            ratio,
            pairwise,
        )

    def variance_shares(self, data: Any = None, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """Split the response's variance between the covariates, each factor's groups and the rest.

        The first share is the marginal R², and a factor's is its intraclass correlation (ICC).
        They are on your own scale, and for the population of groups.

        Parameters
        ----------
        data : DataFrame, optional
            The covariates of the population, as for `averages`.
        ci_prob : float, default 0.95

        Returns
        -------
        pandas.DataFrame
            ``source``, ``estimate``, ``lower`` and ``upper``.
        """
        request = self._request(data, "sd", None, "population", True, True, ci_prob)
        return posterior.variances.table(
            request.posterior, request.frame, self._design.coarse_to_fine, ci_prob
        )

    def log_score(
        self,
        data: Any = None,
        *,
        new_groups: str = "error",
        as_new: AsNew = None,
        given: Any = None,
    ) -> pd.Series:
        """Give the log of each row's posterior mean density, or probability if it is not exact.

        Returns
        -------
        pandas.Series
            Not multiplied by any weights.
        """
        own, frame, choice, known = self._asked(data, new_groups, "observed", as_new, given)
        scores = tables.log_score(own, frame, choice, weighted=False, given=known)
        return pd.Series(scores, frame.index, name="log_score")

    def evaluate(
        self, data: Any = None, by: Names = None, *, new_groups: str = "error", as_new: AsNew = None
    ) -> pd.DataFrame:
        """Measure how well it predicts some rows, which should be held out.

        Returns
        -------
        pandas.DataFrame
            A row for each group of ``by``: ``n``, ``log_score``, ``msll``, ``explained_variance``,
            ``mace``, ``z_mean``, ``z_sd`` and ``outside_95``.
        """
        own, frame, choice, _ = self._asked(data, new_groups, "observed", as_new)
        return workflow.evaluation.evaluate(own, frame, self._columns(by, data, frame), choice)

    @functools.cached_property
    def _loo(self) -> az.ELPDData:
        return workflow.crossval.loo(
            self._sampled.of_training, require_rows(self._training, "loo()")
        )

    def loo(self) -> az.ELPDData:
        """Estimate leave-one-out accuracy by Pareto-smoothed importance sampling.

        Under ``ar()`` or ``track()``, each row is scored given its person's other rows.

        Returns
        -------
        arviz.ELPDData
            Pointwise, without the importance weights.
        """
        return copy.deepcopy(self._loo)

    def kfold(self, k: int = 10, group_by: Any = None, **options: Any) -> az.ELPDData:
        """Cross-validate by refitting.

        Parameters
        ----------
        k : int, default 10
            The number of folds, or of groups if there are fewer.
        group_by : str or array_like, optional
            Leave out whole groups of this column; in a survey, by default, its clusters.
            Their effects are integrated out. Under
            ``ar()`` or ``track()``, whole people are scored jointly.
        **options
            For `Model.fit`. ``random_seed`` also sets the folds, and is 0 by default so that
            fits of the same rows share them.

        Returns
        -------
        arviz.ELPDData
        """
        training = require_rows(self._training, "kfold()")
        return workflow.crossval.kfold(
            self._sampled.of_training, training, k, group_by, {"random_seed": 0} | options
        )

    def residuals(
        self,
        data: Any = None,
        by: str | None = None,
        *,
        bands: int = 4,
        new_groups: str = "error",
        as_new: AsNew = None,
    ) -> pd.DataFrame:
        """Give quantile residuals: z-scores, drawn at random for rows that are not exact.

        Returns
        -------
        pandas.DataFrame
            ``residual``; any ``weight``; and with ``by``, each row's ``band`` as in `calibration`.
        """
        frame, limits, weights, labels = _scored(self, data, by, bands, new_groups, as_new)
        found = ({} if by is None else {"band": labels}) | (
            {"weight": weights} if self._design.response.weights else {}
        )
        return pd.DataFrame(
            found | {"residual": workflow.calibration.residuals(limits)}, frame.index
        )

    def calibration(
        self,
        data: Any = None,
        by: str | None = None,
        *,
        probs: float | Sequence[float] = quantities.CENTILES,
        bands: int = 4,
        new_groups: str = "error",
        as_new: AsNew = None,
        gains: bool = False,
        group: str | None = None,
        time: str | None = None,
    ) -> pd.DataFrame:
        """Check centile coverage and the z-scores' moments.

        Parameters
        ----------
        data : DataFrame, optional
            Held-out rows are the sterner test.
        by : str, optional
            Also check each level, or each of ``bands`` bands, of this column.
        probs : sequence of float
        bands : int, default 4
        new_groups, as_new
            As for the tables.
        gains : bool, default False
            Check the scores of `zgain`: by visit, unless there is ``by``; and their lag-1
            correlation.
        group, time : str, optional
            As for `zgain`. They imply ``gains``.

        Returns
        -------
        pandas.DataFrame
            A row for each ``band`` and ``statistic``: what was ``observed`` and ``expected``, the
            95% range (``lower``, ``upper``) under a true model, and whether it is ``within``.
        """
        shares = quantities.shares_and_scores(probs, None)[1]
        if gains or group or time:
            if as_new:
                raise ValueError("Gains already take people as new. Leave out as_new=.")
            own = self._posterior, self._training, data, (group, time), new_groups, None
            frame, order, limits = visits.gains(*own)
            labels = _bands(self, data, frame, by, bands)
            return workflow.calibration.of_gains(limits, order, labels, shares)
        sample, labels = residual_sample(self, data, by, bands, new_groups, as_new)
        return workflow.calibration.table(sample, labels, shares)

    @functools.cached_property
    def _findings(self) -> list[Finding]:
        training = require_rows(self._training, "check()")
        residuals = workflow.residuals.Residuals.of(self._sampled.of_training, training)
        return workflow.checking.findings(residuals)

    def check(self) -> pd.DataFrame:
        """Examine the residuals for what the model leaves out, if it is enough to move an answer.

        Returns
        -------
        pandas.DataFrame
            A row for each misfit, worst first: the kind of ``check``, ``where`` it lies, its
            ``size``, and ``advice`` for `update`, which is empty if no change of model would help.
        """
        return workflow.checking.table(self._findings)

    def update(self, formula: Any = None, data: Any = None, **options: Any) -> Fit:
        """Fit the model again, with some changes.

        Parameters
        ----------
        formula : str or list of str, optional
            A new formula, in which a dot stands for what was there: ``". ~ . + x"``,
            ``"log(.) ~ ."``, ``"sigma ~ . + x"``. Or any advice of `check`.
        data : DataFrame, optional
            By default, the training rows.
        **options
            As for `brm`; and ``drop``, the index labels of rows to leave out. The family, links
            and priors are otherwise kept, unless the response's scale changes.

        Returns
        -------
        Fit
            A new fit, without anything that `adapt` or `follow` has added.
        """
        design, (chains, draws) = self._sampled.of_training.design, self._posterior.shape
        model = workflow.updating.model_like(design, self._training, formula, data, options)
        shape = {"chains": chains, "draws": draws} if design.imputations == 1 else {}
        fit, complaint = fitted(model, shape | options)
        if complaint:
            _messages.warn(complaint)
        return fit

    def adapt(self, data: Any, random_seed: Any = 0, *, progressbar: bool = True) -> Fit:
        """Learn new groups, and update known ones, from rows that the fit has not seen.

        The rest of the model stays at its posterior. Rows that the fit has learnt from are refused.

        Returns
        -------
        Fit
            A new fit. It does not keep those rows.
        """
        groups = [
            name for grouping in self._design.groupings.values() for name in grouping.variables
        ]
        frames.require_columns(
            frames.as_pandas(data), [name for name in groups if name in self._design.columns]
        )
        frame = self._rows(data, "population", "observed")
        design, before = self._design, self._sampled
        visits.require_independent(design, frame)
        trained = (
            [posterior.repeats.digests(design, self._training.frame)] if self._training else []
        )
        posterior.repeats.require_new(design, frame, np.vstack([*trained, before.absorbed]))
        sampled = replace(
            before,
            posterior=posterior.adaptation.adapt(self._posterior, frame, random_seed, progressbar),
            health=self.diagnostics,
            unadapted=before.of_training if self._training else None,
            absorbed=np.vstack([before.absorbed, posterior.repeats.digests(design, frame)]),
        )
        return fit_of(Contents(sampled, self._training, {}), self._is_loaded)

    def follow(
        self,
        visits: Any,
        group: str,
        time: str,
        *,
        priors: Mapping[str, Any] | None = None,
        new_groups: str = "error",
        random_seed: Any = 0,
        progressbar: bool = True,
    ) -> Fit:
        """Keep this chart, and learn from repeated visits how people move across it.

        Parameters
        ----------
        visits : DataFrame
            Several rows of each of some people. It needs no training rows.
        group : str
            The column that names people.
        time : str
            A column, or an expression such as "sqrt(age)".
        priors : dict, optional
            For ``track_shares`` and ``track_time``.
        new_groups : {"error", "typical"}
        random_seed : int or numpy.random.Generator, default 0
        progressbar : bool, default True

        Returns
        -------
        Fit
            A new fit, with a ``track`` for `zgain` and ``given=``. It does not keep the visits.
        """
        options = {"priors": priors or {}, "random_seed": random_seed, "progressbar": progressbar}
        sampled = workflow.following.follow(self._sampled, visits, group, time, new_groups, options)
        return fit_of(Contents(sampled, self._training, {}), self._is_loaded)

    def save(
        self, path: files.PathLike, data: bool = False, groups: str | Iterable[str] | None = None
    ) -> None:
        """Write the fit to one netCDF file, which holds no one's data unless you ask. See `load`.

        Parameters
        ----------
        path : str or path
        data : bool, default False
            Keep everything: the training rows, every group's effects and all of ``idata``.
        groups : list of str, optional
            The factors, such as a site, whose levels may be shared. The names and effects of their
            groups of 10 rows or more are kept; by default, no group's are.
        """
        groups = None if groups is None else as_list(groups)
        contents = for_saving(self, data, groups)
        content = fits.encode(contents)
        with files.replacing(path) as file:
            file.write(content)
        saved = contents.sampled.posterior.design
        left_out = workflow.display.small_groups(self._design, saved, as_list(groups))
        _messages.log.warning(
            "%s holds %s.%s", path, workflow.display.holdings(saved, data), left_out
        )


def as_list(names: Names) -> list[str]:
    """Return none, one or several names as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def _columns_of(names: Names, frame: pd.DataFrame, source: pd.DataFrame) -> pd.DataFrame:
    """Return some columns of rows in plain form or, if the model has no use for them, as given."""
    names = as_list(names)
    frames.require_columns(source, [name for name in names if name not in frame])
    columns = {name: (frame if name in frame else source)[name] for name in names}
    # The user's own categories keep their order.
    columns |= {n: source[n] for n in names if n in source and source[n].dtype == "category"}
    return pd.DataFrame({name: x.array for name, x in columns.items()}, range(len(frame)))


def headline(fit: Fit) -> str | None:
    """Return the worst finding of `Fit.check` in one line, if the fit has its rows."""
    return None if fit._training is None else workflow.checking.headline(fit._findings)


def fit_of(contents: Contents, is_loaded: bool = False) -> Fit:
    """Make a fit from its parts."""
    fit = Fit.__new__(Fit)
    fit._hold(contents, is_loaded)
    return fit


def fitted(model: Model, options: Mapping[str, Any]) -> tuple[Fit, str | None]:
    """Sample a model; also return the warning that it deserves."""
    from bambi_sas.bridge import model as models

    sampled, others, complaint, _ = models.sample(model, **options)
    fit = fit_of(Contents(sampled, models.parts_of(model)[1], others))
    if options.get("include_response_params") or options.get("include_mean"):
        fit.model.predict(fit.idata)
    return fit, complaint


def read_fit(path: Path, own: Mapping[str, Any]) -> Fit:
    """Open one fit's file, given the user's own objects."""
    return fit_of(fits.decode(path.read_bytes(), path, own), is_loaded=True)


def contents_of(fit: Fit) -> Contents:
    """Undo `fit_of`, with any groups and variables that the user has added to ``idata``."""
    if "idata" not in vars(fit):
        return Contents(fit._sampled, fit._training, fit._others)
    own, added = fit._posterior, posterior.idata.sampled_of(fit._design, fit.idata).posterior
    joined = replace(own, draws={**added.draws, **own.draws}, extras={**added.extras, **own.extras})
    joined = joined if added.shape == own.shape else own
    sampled = replace(fit._sampled, posterior=joined, health=fit.diagnostics)
    return Contents(sampled, fit._training, posterior.idata.other_groups(fit.idata))


def for_saving(fit: Fit, data: bool, groups: str | Iterable[str] | None) -> Contents:
    """Return what `Fit.save` writes."""
    if not isinstance(data, bool):
        raise ValueError("data= says whether to keep the training rows: pass True or False.")
    if not data:
        return fits.for_sharing(Contents(fit._sampled, fit._training, {}), groups)
    if groups is not None:
        raise ValueError("data=True keeps every group. Leave out groups=, or data=.")
    require_rows(fit._training, "save(data=True)")
    return contents_of(fit)


def predictive_scores(fit: Fit, data: Any, new_groups: str, as_new: AsNew = None) -> pd.Series:
    """Return only the estimates of `Fit.zscores`."""
    own, frame, choice, _ = fit._asked(data, new_groups, "observed", as_new)
    quantity = quantities.zscores(own.design.response.observe(frame))
    return pd.Series(tables.estimates(own, frame, quantity, choice), frame.index)


def residual_sample(
    fit: Fit, data: Any, by: str | None, bands: int, new_groups: str, as_new: AsNew
) -> tuple[Sample, Any]:
    """Return some rows' residuals, with their weights and clusters; and their bands."""
    frame, limits, weights, labels = _scored(fit, data, by, bands, new_groups, as_new)
    clusters = workflow.calibration.clusters_of(fit._design, frame)
    return workflow.calibration.Sample.of(limits, weights, clusters), labels


def _scored(
    fit: Fit, data: Any, by: str | None, bands: int, new_groups: str, as_new: AsNew
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, Any]:
    """Return some rows, the predictive scores of their limits, their weights and their bands."""
    own, frame, choice, _ = fit._asked(data, new_groups, "observed", as_new)
    labels, observed = _bands(fit, data, frame, by, bands), own.design.response.observe(frame)
    scores = quantities.limit_scores(observed)
    limits = predictors.by_row(own, frame, scores, predictors.predictive_choice(choice))
    return frame, limits, observed.weights, labels


def _bands(fit: Fit, data: Any, frame: pd.DataFrame, by: str | None, count: int) -> Any:
    """Return each row's band of a column, if one is named."""
    if by is None:
        return None
    is_factor = by in fit._design.columns and fit._design.columns[by].is_factor
    return workflow.calibration.bands_of(fit._columns(by, data, frame)[by], count, is_factor)

"""`brm`: from formulas to a `Fit`, in one call."""

from typing import Any

from bambi_sas import _messages
from bambi_sas.bridge import model as models
from bambi_sas.bridge.families import FamilyLike
from bambi_sas.bridge.formulas import FormulaLike
from bambi_sas.bridge.model import Model
from bambi_sas.workflow.fit import Fit, fitted


def brm(formula: FormulaLike, data: Any, family: FamilyLike = "sinhasinh", **options: Any) -> Fit:
    """Build a model, sample it and return the fit, as ``brms::brm`` does.

    Parameters
    ----------
    formula : str or bambi.Formula
        See `bf`.
    data : pandas.DataFrame or polars.DataFrame, or a list of them
        A list holds imputations of one data set, whose draws are pooled.
    family : str or bambi.Family, default "sinhasinh"
    **options
        The keywords of `Model` (``priors``, ``dropna``, ...) and of `Model.fit` (``draws``,
        ``chains``, ``cores``, ``random_seed``, ``progressbar``, ...).

    Returns
    -------
    Fit

    Examples
    --------
    >>> fit = brm(bf("log_ratio(p_age, age) ~ s(age) + sex", "sigma ~ sex"), data)  # doctest: +SKIP
    """
    building = models.take_keywords(options)
    fit, complaint = fitted(Model(formula, data, family, **building), options)
    if complaint:
        _messages.warn(complaint)
    return fit

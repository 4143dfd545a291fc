"""An effect against the centile."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bambi_sas.plots import canvas, grid
from bambi_sas.plots.subject import Subject, require_fit
from bambi_sas.posterior import quantities, tables
from bambi_sas.workflow.fit import AsNew, Fit

_PROBS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def plot_effects(
    fit: Fit,
    variable: str | Mapping[str, Sequence[Any]],
    data: Any = None,
    by: str | None = None,
    ratio: bool = False,
    *,
    probs: Sequence[float] = _PROBS,
    ci_prob: float = 0.95,
    new_groups: str = "error",
    as_new: AsNew = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a variable's effect on each centile of the population, beside its effect on the mean.

    Parameters
    ----------
    fit : Fit
    variable, data, by, ratio, ci_prob, new_groups, as_new
        As in `Fit.effects`. Each contrast, and each level of ``by``, has a panel.
    probs : sequence of float
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_fit("plot_effects", fit)
    shares = np.unique(quantities.shares_and_scores(probs, None)[1])
    of, response = ["mean", *shares.tolist()], Subject.of(fit).design.response.column
    table = fit.effects(
        variable, data, of, by, ratio, ci_prob=ci_prob, new_groups=new_groups, as_new=as_new
    )
    name = variable if isinstance(variable, str) else next(iter(variable))
    summaries = table[list(tables.SUMMARY)].to_numpy().reshape(-1, len(of), 3)

    figure, panels = canvas.panels(len(summaries), ax, height=2.9, sharex=True, sharey=True)
    rows = table.loc[:, :"contrast"].iloc[:: len(of)].to_dict("records")
    for panel, found, row in zip(panels, summaries, rows, strict=True):
        panel.axhline(float(ratio), color="black", linewidth=0.6)
        style: dict[str, Any] = {"color": canvas.COLOURS[0], "linewidth": 1.8}
        entries = {"centile": canvas.ribbon(panel, shares, found[1:], True, **style)}
        if np.isfinite(found[0]).all():
            style = {"color": canvas.COLOURS[1], "linewidth": 1.2, "linestyle": "--"}
            entries["mean"] = canvas.ribbon(panel, shares[[0, -1]], found[[0, 0]], True, **style)
        panel.xaxis.set_major_formatter(PercentFormatter(1))
        contrast = f"{name}: {row.pop('contrast')}"
        cell = grid.caption({str(key): grid.text(value) for key, value in row.items()})
        meaning = f"{'ratio of' if ratio else 'change in'} {response}"
        is_left = panel.yaxis.get_tick_params().get("labelleft", True)
        canvas.label(panel, "centile", meaning * is_left, ", ".join(filter(None, [contrast, cell])))
    canvas.legend(panels[0], entries)
    return figure

"""The worm plot of van Buuren and Fredriks (2001)."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special, stats

from bambi_sas.plots import canvas
from bambi_sas.workflow.fit import AsNew, Fit, residual_sample

# Where the band's design effect is found.
_SCORES = np.linspace(-3, 3, 7)


def plot_worm(
    fit: Fit,
    by: str | None = None,
    *,
    data: Any = None,
    bands: int = 4,
    new_groups: str = "error",
    as_new: AsNew = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw detrended QQ plots of the z-scores, with the band that holds 95% of points by chance.

    A worm that sits high or low shows a misfit in location, one that slopes in scale, a U in skew
    and an S in the tails.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        A panel for each level, or each of ``bands`` bands, of this column.
    data : DataFrame, optional
        By default, the training rows.
    bands : int, default 4
    new_groups, as_new
        As in `Fit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    sample, labels = residual_sample(fit, data, by, bands, new_groups, as_new)
    subsets = {"": sample} if labels is None else sample.by_band(labels)
    figure, panels = canvas.panels(len(subsets), ax, height=2.7, sharex=True, sharey=True)
    for panel, (title, part) in zip(panels, subsets.items(), strict=True):
        count = part.size
        # Every point in the tails, and in a large sample enough of the rest to fill the line.
        spaced = np.rint(special.ndtr(np.linspace(-6, 6, 5000)) * (count - 1)).astype(int)
        rank = np.unique(spaced) if count > 2000 else np.arange(count)
        low, expected, high = special.ndtri(
            stats.beta.ppf([[0.025], [0.5], [0.975]], rank + 1, count - rank)
        )
        z = np.quantile(part.z, (rank + 0.5) / count, weights=part.weights, method="inverted_cdf")
        widening = np.interp(expected, _SCORES, [part.design_effect(part.z <= z) for z in _SCORES])
        low, high = ((limit - expected) * np.sqrt(widening) for limit in (low, high))
        panel.fill_between(expected, low, high, color="#dedede", linewidth=0)
        panel.axhline(0, color=canvas.GREY, linewidth=0.8)
        panel.scatter(expected, z - expected, s=7, color=canvas.COLOURS[0], linewidths=0)
        canvas.label(panel, "expected z-score", "observed - expected", canvas.counted(title, count))
    return figure

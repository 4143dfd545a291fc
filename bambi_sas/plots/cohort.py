"""The model's survival curve for some rows."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bambi_sas.native import special
from bambi_sas.posterior import predictors, quantities
from bambi_sas.posterior.averages import Above, Population
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response.observations import STATUS_CODES, Observations
from bambi_sas.response.response import Response

# So many rows, evenly spread by risk, give the curve of them all to within about 0.003.
_ROWS = 250
# The times at which a curve is computed. A grid with fewer is drawn as steps.
_TIMES = 60
# Enough to put rows in order, and to say where a curve ends.
_FEW_DRAWS = 20
# Without observed times, a curve ends when this share is left.
_LAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Cohort:
    """Some rows in plain form, all with some weight, and with or without their responses."""

    posterior: Posterior
    frame: pd.DataFrame
    new_groups: str

    @property
    def response(self) -> Response:
        """The model's."""
        return self.posterior.design.response

    @functools.cached_property
    def observed(self) -> Observations | None:
        """The rows' responses, if they have them."""
        return self.response.observe(self.frame) if self.response.column in self.frame else None

    @functools.cached_property
    def entries(self) -> np.ndarray:
        """The time from which each row is at risk."""
        return self.response.recorded_bounds(self.frame)[0]

    @property
    def enters_late(self) -> bool:
        """Whether some rows enter after others."""
        return bool(self.entries.min() < self.entries.max())

    def span(self) -> tuple[float, float]:
        """Return the first and the last time to draw. Times that are positive start at zero."""
        if (observed := self.observed) is not None:
            ends = observed.high[observed.status == STATUS_CODES["interval"]]
            times = np.append(observed.values, ends[np.isfinite(ends)])
        else:
            few = replace(self._population(), posterior=self.posterior.thinned(_FEW_DRAWS))
            times = np.median(few.draws([_LAST_SHARE, 1 - _LAST_SHARE]), axis=1)
        entry = self.entries.min()
        return entry if np.isfinite(entry) else min(times.min(), 0), times.max()

    def is_stepped(self, start: float, end: float) -> bool:
        """Say whether the response's grid is coarse enough to be seen between two times."""
        return end - start < _TIMES * self.response.recording.step

    def times(self, start: float, end: float) -> np.ndarray:
        """Return the times to draw at."""
        recording = self.response.recording
        if self.is_stepped(start, end):
            return np.append(np.arange(recording.snap(start, 0), end, recording.step), end)
        # Closer together at first, where survival may fall fastest.
        times = start + (end - start) * np.linspace(0, 1, _TIMES) ** 1.5
        return np.unique(recording.snap(times, 0))

    def surviving(self, times: np.ndarray) -> np.ndarray:
        """Return the share above each time, as times by draws.

        With late entry, the rows are no one population. Then it is the product over the steps of
        the mean chance of lasting, among those at risk (Ederer II; Ederer and Heise 1959), which
        is what Kaplan and Meier's curve estimates.
        """
        if not self.enters_late:
            return self._population().draws([Above(time) for time in times])
        assert self.observed is not None
        chances = np.ones((len(times), self.posterior.size))
        for step, (start, end) in enumerate(zip([-np.inf, *times], times, strict=False)):
            at_risk = (self.entries <= max(start, times[0])) & (self.observed.values > start)
            if at_risk.any():
                lasting = functools.partial(_lasting, start, end)
                chances[step] = self._population(at_risk).mean(lasting)[0]
        return chances.cumprod(axis=0)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        """The rows' positions, by their median time."""
        few, median = self.posterior.thinned(_FEW_DRAWS), quantities.lines(np.zeros(1)).draws
        return np.argsort(predictors.by_row(few, self.frame, median, "typical").mean(axis=(1, 2)))

    def _population(self, is_chosen: np.ndarray | None = None) -> Population:
        """Return that of the rows, or of some; if they are many, by a systematic sample."""
        rows = self._order if is_chosen is None else self._order[is_chosen[self._order]]
        weights = self.response.weights_of(self.frame)[rows]
        shares = weights / weights.sum()
        whole = Population(self.posterior, self.frame.iloc[rows], shares, self.new_groups)
        return whole.sampled(_ROWS) if len(rows) > _ROWS else whole


def _lasting(start: float, end: float, batch: RowBatch) -> list[np.ndarray]:
    """Return each row's chance of lasting beyond one time, if it has lasted beyond another."""
    predictive = batch.predictive
    edges = (np.full((1, 1), predictive.response.recording.edge_above(t)) for t in (start, end))
    before, after = (special.both_tails(predictive.true_score(edge))[1] for edge in edges)
    return [np.nan_to_num(after / before)]

"""The response: what the left side of the formula means for the rows of a frame."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import Node
from bambi_sas.formula.frames import spelling
from bambi_sas.formula.text import quote
from bambi_sas.response import codes, detection, transforms
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.observations import BRMS_CODES, STATUS_CODES, Observations
from bambi_sas.response.recording import Recording
from bambi_sas.response.survey import Clusters, Survey, relative
from bambi_sas.response.transforms import Transform

# A column's name, or a number.
type Operand = str | float

# A beta-binomial's tail is a sum over the counts.
_MOST_TRIALS = 10_000_000


@dataclass(frozen=True)
class Response:
    """The user's column: its transform and family, and how it came to be recorded.

    Attributes
    ----------
    column : str
    helper, operands, shift, own
        The transform's name, its further arguments, what a logarithm adds first, and the transform
        itself if it is the user's.
    status, high, weights : str, optional
        The columns of censoring, of an interval's upper end and of weights.
    status_rule : Node, optional
        What stands in brms's ``cens()``: an expression of the column ``status``.
    truncation : tuple, optional
    is_explicit : bool
        Whether the bounds of truncation were written with the transform, as in ``log(2)``.
    recording : Recording
    reads_column : bool
        Whether `settled` may add to ``recording``.
    family : str
    has_hurdle : bool
        Whether zero has a mass of its own, beside the family.
    knows_zeros : bool
        Whether the column records zeros as such, so that a value below a limit is not one.
    folds : bool
        Whether a negative draw of a square root stands for its mirror image, rather than for zero.
    fits_fold : bool
        Whether the likelihood counts that mirror image. Only fits of format 1 leave it out.
    survey : Survey, optional
        Without one, any weights are counts of rows.
    reads_weights : bool
        Whether the column of weights has yet to show which of the two they are.
    known_error : str, optional
        What stands in brms's ``se()``.
    adds_sigma : bool
        Whether a learnt ``sigma`` adds to that error's variance.
    zeros : str
        The parameter of that mass: "hu" if it is all the zeros, and "zi" if the family has more.
    trials : str or float, optional
    """

    column: str
    helper: str = ""
    operands: tuple[Operand, ...] = ()
    shift: float = 0.0
    own: Transform | None = None
    status: str | None = None
    high: Operand | None = None
    weights: str | None = None
    truncation: tuple[Operand, Operand] | None = None
    is_explicit: bool = False
    recording: Recording = field(default_factory=Recording)
    reads_column: bool = True
    family: str = "sinhasinh"
    has_hurdle: bool = False
    folds: bool = False
    fits_fold: bool = True
    knows_zeros: bool = False
    status_rule: Node | None = None
    survey: Survey | None = None
    reads_weights: bool = False
    known_error: str | None = None
    adds_sigma: bool = False
    zeros: str = "hu"
    trials: Operand | None = None

    @property
    def transform(self) -> Transform:
        """The map from the user's scale to the model's."""
        if self.shift:
            return transforms.logarithm(transforms.LOG_BASES[self.helper], self.shift)
        return self.own or (
            transforms.HELPERS[self.helper][0] if self.helper else transforms.IDENTITY
        )

    @property
    def bound_columns(self) -> list[str]:
        """The columns that hold truncation bounds, which may be infinite."""
        return [bound for bound in self.truncation or () if isinstance(bound, str)]

    @property
    def covariates(self) -> list[str]:
        """The columns that a prediction needs, besides the predictors."""
        return [name for name in self.operands if isinstance(name, str)] + self.bound_columns

    @property
    def annotations(self) -> list[str]:
        """The columns that say how each response was observed."""
        names = (self.status, self.high, self.weights, *self.survey_columns)
        return [name for name in names if isinstance(name, str)]

    @property
    def survey_columns(self) -> list[str]:
        """The columns of any clusters and strata."""
        return self.survey.columns if self.survey else []

    def clusters(self, frame: pd.DataFrame) -> Clusters:
        """Return the clusters of some rows. Without a survey, each row is one."""
        return (self.survey or Survey()).clusters(frame)

    def settled(self, frame: pd.DataFrame) -> "Response":
        """Return it with all that is learnt from the training rows. Refits keep that."""
        values, status = _values(self.column, frame), self.status_of(frame)
        weights, recording = self.weights_of(frame), self.recording
        # How a column was recorded shows in the rows that were measured, whoever they stand for.
        weights = np.sign(weights) if self.survey else weights
        is_seen = (status == 0) & (weights > 0)
        if not np.any((status % 2 == 0) & (weights > 0)):
            raise ValueError(
                f"{_messages.listing(self.annotations)} leaves no row of {self.column!r} "
                "observed: every one is censored or has no weight. Check that column."
            )
        if natural := FAMILIES[self.family].recording:
            self._require_possible(values, frame)
            recording = recording.within(natural)
        if self.reads_column and self.trials is None:
            self._require_no_codes(values[is_seen], weights[is_seen], recording)
        if self.reads_column and not self.is_count:
            recording = detection.complete(recording, values, status, weights)
            recording = self._with_natural_floor(recording, values)
        recording = detection.aligned(recording, values, status)
        if self.is_count:
            # In brms a limit's own count is on its left. So it is here, unless the column says not.
            left, right = (0.5 if self.status_rule else x or 0.5 for x in recording.margins)
            recording = replace(recording, margins=(left, right))
        if natural or (self.has_hurdle and self.truncation is None):
            recording = replace(recording, fine_step=0.0)
        is_root = self.transform is transforms.SQRT
        if self.has_hurdle and recording.floor > 0 and "floor" not in recording.inferred:
            raise ValueError(f"{self.column!r} has a floor above zero, so it can't have a hurdle.")
        if (self.has_hurdle and values.min() >= 0) or (is_root and np.any(values[status < 0] == 0)):
            recording = replace(recording, floor=0.0)
        if self.truncation is not None and not recording.step:
            # Exactly on a bound of truncation there is no probability to pile up.
            lower, upper = (_values(bound, frame) for bound in self.truncation)
            if (
                not self.has_hurdle
                and "floor" in recording.inferred
                and np.any(lower >= recording.floor)
            ):
                recording = replace(recording, floor=-math.inf)
            if "ceiling" in recording.inferred and np.any(upper <= recording.ceiling):
                recording = replace(recording, ceiling=math.inf)
        has_zeros = bool(np.any(values[is_seen] == 0))
        knows_zeros = has_zeros and (self.has_hurdle or recording.floor == 0) and not self.is_count
        settled = replace(self, recording=recording, reads_column=False, knows_zeros=knows_zeros)
        settled = replace(settled, truncation=self._truncation_on(recording, values))
        is_open = recording.floor < 0 and np.isinf(settled.modelled_bounds(frame)[0]).all()
        return replace(settled, folds=bool(is_root and is_open and self.support[0] < 0))

    def _require_no_codes(self, values: np.ndarray, weights: np.ndarray, said: Recording) -> None:
        found = codes.codes_in(*detection.tally(values, weights))
        # A count's floor is no reason for a pile of zeros far from the rest.
        meant = [
            (self.recording if self.is_count else said).floor,
            said.ceiling,
            *(self.truncation or ()),
        ]
        meant += [0.0] if self.has_hurdle else []
        if not len(found) or any(code in meant for code in found.tolist()):
            return
        is_low, column = found[0] < np.median(np.unique(values)), quote(self.column)
        bound = f"{'lb' if is_low else 'ub'}={found[0 if is_low else -1]:.10g}"
        raise ValueError(
            f"{codes.describe(self.column, found, values)} "
            + ("If it means 'none', add the formula 'hu ~ 1'. " if 0 in found else "")
            + f"If it is a {'floor' if is_low else 'ceiling'}, write bounded({column}, {bound}); "
            f"if it is a value like any other, exact({column})."
        )

    def _require_possible(self, values: np.ndarray, frame: pd.DataFrame) -> None:
        """Refuse what is no count, or no proportion, if the family is of those."""
        trials, name = self.trials_of(frame), f"Column {self.column!r}"
        faults = {f"{name} is negative": values < 0}
        if self.is_count:
            faults[f"{name} is not a whole number"] = values % 1 != 0
        else:
            faults[f"{name} is above 1"] = values > 1
        if self.trials is not None:
            is_odd = (trials % 1 != 0) | (trials < 0) | (trials > _MOST_TRIALS)
            faults[f"The trials {self.trials!r} are not 0, 1, 2 and so on to {_MOST_TRIALS:,}"] = (
                is_odd
            )
            faults[f"{name} has more successes than its trials {self.trials!r}"] = values > trials
        for fault, is_wrong in faults.items():
            if is_wrong.any():
                remedy = "Divide percentages by 100"
                if self.is_count:
                    remedy = "Give the count itself, with any exposure as offset(log(exposure))"
                raise ValueError(
                    f"{fault} in {_messages.rows(is_wrong.sum())}, first at index "
                    f"{_messages.listing(frame.index[is_wrong][:1])}, where it is "
                    f"{values[is_wrong][0]:g}. The {self.family} family can't take that. {remedy}; "
                    "remove any code for 'missing'; or use family='sinhasinh'."
                )

    @property
    def is_count(self) -> bool:
        """Whether its family is of whole numbers."""
        return FAMILIES[self.family].is_count

    def trials_of(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the greatest count that each row could have."""
        return _values(math.inf if self.trials is None else self.trials, frame)

    def _with_natural_floor(self, recording: Recording, values: np.ndarray) -> Recording:
        """Add a floor at zero under ``log(y + c)``, whose ``c`` is only there to admit zeros."""
        is_shifted = getattr(self.transform, "shift", 0) > 0
        if not is_shifted or values.min() < 0 or math.isfinite(recording.floor):
            return recording
        return replace(recording, floor=0.0, inferred=(*recording.inferred, "floor"))

    def _truncation_on(self, grid: Recording, values: np.ndarray) -> Any:
        """Return the bounds of truncation, each a step further in if it is plainly left out."""
        if self.truncation is None or not (self.reads_column and grid.half_step):
            return self.truncation
        return tuple(
            bound + inward * 2 * grid.half_step
            if not isinstance(bound, str)
            and math.isfinite(bound)
            and detection.is_shunned(grid, values, bound, inward, least=10)
            else bound
            for bound, inward in zip(self.truncation, (1, -1), strict=True)
        )

    @property
    def support(self) -> tuple[float, float]:
        """The family's, on the model's scale."""
        return FAMILIES[self.family].support

    def arguments(self, frame: pd.DataFrame) -> list[np.ndarray]:
        """Return the transform's arguments after the response."""
        return [_values(operand, frame) for operand in self.operands]

    def modelled(self, values: Any, arguments: list[np.ndarray]) -> np.ndarray:
        """Put any values on the model's scale; infinite beyond the domain or the support."""
        with np.errstate(all="ignore"):
            inside = np.isfinite(values) & self.transform.domain(values, *arguments)
            is_high = values > self.transform.inverse(np.zeros(np.shape(inside)), *arguments)
            x = self.transform.forward(values, *arguments)
            x = np.where(inside, x, np.where(is_high, math.inf, -math.inf))
        low, high = self.support
        return np.where(x <= low, -math.inf, np.where(x >= high, math.inf, x))

    def recorded_bounds(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest value that truncation lets each row have."""
        lower, upper = (_values(bound, frame) for bound in self.truncation or (-math.inf, math.inf))
        return self.recording.snap(lower, lean=1), self.recording.snap(upper, lean=0)

    def modelled_bounds(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of truncation on the model's scale."""
        grid, (lower, upper) = self.recording, self.recorded_bounds(frame)
        lower, upper = lower - grid.half_step, upper + grid.half_step
        # What clears a hurdle is above zero.
        if self.has_hurdle and self.zeros == "hu" and grid.floor == 0:
            lower = np.maximum(lower, grid.half_step)
        elif self.truncation is None:
            return lower, upper
        arguments = self.arguments(frame)
        return self.modelled(lower, arguments), self.modelled(upper, arguments)

    def check_covariates(self, frame: pd.DataFrame) -> None:
        """Refuse rows whose base or bounds allow no response at all."""
        if self.operands:
            arguments = self.arguments(frame)
            with np.errstate(all="ignore"):
                typical = self.transform.inverse(np.zeros(len(frame)), *arguments)
                self._require_domain(self.transform.domain(typical, *arguments), frame)
        if self.truncation is not None:
            crossed = _values(self.truncation[0], frame) >= _values(self.truncation[1], frame)
            if crossed.any():
                raise ValueError(
                    f"The lower bound of {self.column!r} is not below its upper bound in "
                    f"{_messages.rows(crossed.sum())}. Write truncated(y, lb=..., ub=...)."
                )

    def observe(self, frame: pd.DataFrame) -> Observations:
        """Read and check the responses. Censoring and weights apply if their columns are there."""
        values, arguments = _values(self.column, frame), self.arguments(frame)
        status, trials = self.status_of(frame), self.trials_of(frame)
        if natural := FAMILIES[self.family].recording:
            self._require_possible(values, frame)
        self._require_within_bounds(values, status, frame)
        low, high = self._limits(values, status, frame)
        high = np.where(high > trials, math.inf, high)
        # Where zeros are recorded as zeros, a trace below a limit is not one.
        is_trace = self.knows_zeros & (status != 0) & (low <= 0) & (high > self.recording.half_step)
        if self.recording.floor == 0:
            low = np.where(is_trace, self.recording.half_step, low)
        zero_side = np.where((low > 0) | is_trace, -1, np.where(high < 0, 1, 0))
        is_zero = (zero_side == 0) & self.has_hurdle
        is_exact = (low == high) & ~is_zero
        # A range may reach past the edge of the domain, if the formula says that it is a range.
        is_rounded = bool(self.recording.step) and "step" not in self.recording.inferred
        may_reach = is_zero | (status == 2) | is_rounded
        self._require_domain(may_reach | self.transform.domain(values, *arguments), frame)
        floor, ceiling = self.modelled_bounds(frame)
        lower, upper = (np.clip(self.modelled(y, arguments), floor, ceiling) for y in (low, high))
        is_range = (lower < upper) & (lower < trials)
        is_possible = np.where(is_exact, np.isfinite(lower), is_range) | is_zero
        self._require_support(is_possible)
        with np.errstate(all="ignore"):
            log_jacobian = np.where(is_exact, self.transform.log_jacobian(values, *arguments), 0.0)
        limits = (low, high, lower, upper, is_exact, zero_side, floor, ceiling)
        is_point = is_range & (status == 0) & bool(natural)
        if natural:
            is_point &= np.all(
                np.equal(natural.limits(values), self.recording.limits(values)), axis=0
            )
        return Observations(
            values, *limits, log_jacobian, status, self.weights_of(frame), is_point, trials
        )

    def _limits(self, values: np.ndarray, status: np.ndarray, frame: pd.DataFrame) -> Any:
        recording = self.recording
        low, high = recording.limits(values)
        left, right = (values + margin for margin in recording.margins)
        low = np.select([status == -1, status == 1], [-math.inf, right], low)
        high = np.select([status == -1, status == 1], [left, math.inf], high)
        if (is_interval := status == 2).any():
            if self.high is None or (isinstance(self.high, str) and self.high not in frame):
                raise ValueError(
                    f"Column {self.status!r} says 'interval', which needs each row's upper end "
                    f"too. Write censored({self.column}, high, {self.status}), with that column."
                )
            end = _values(self.high, frame)
            if crossed := np.sum(is_interval & ~(end > values)):
                raise ValueError(
                    f"Column {self.high!r} is missing, or not above {self.column!r}, in "
                    f"{_messages.rows(crossed)} marked 'interval'. Correct them."
                )
            if self.is_count:
                # A bracket of counts holds both its ends, but brms's only the upper one.
                values, end = values + (0.5 if self.status_rule else -0.5), np.floor(end) + 0.5
            low = np.where(is_interval, np.where(values <= recording.floor, -math.inf, values), low)
            high = np.where(is_interval, np.where(end >= recording.ceiling, math.inf, end), high)
        return low, high

    def _require_domain(self, inside: np.ndarray, frame: pd.DataFrame) -> None:
        if not np.all(inside):
            names = [name for name in (self.column, *self.operands) if name in frame]
            outside = frame.loc[~np.broadcast_to(inside, len(frame)), names]
            example = ", ".join(f"{name} = {value:g}" for name, value in outside.iloc[0].items())
            raise ValueError(
                f"{self.helper}() can't take column {' with '.join(map(repr, names))} in "
                f"{_messages.rows(len(outside))}, such as {example}. {self.transform.advice}"
            )

    def _require_support(self, is_possible: np.ndarray) -> None:
        if outside := np.sum(~is_possible):
            low, high = self.support
            raise ValueError(
                f"The {self.family} family needs values strictly between {low:g} and {high:g}, and "
                f"within any truncation, but column {self.column!r} gives others in "
                f"{_messages.rows(outside)}. Use family='sinhasinh'; give zeros a hurdle with the "
                "formula 'hu ~ 1', or a beta its zeros and ones with 'zoi ~ 1'; or remove "
                "those rows."
            )

    def _require_within_bounds(self, values: np.ndarray, status: np.ndarray, frame: Any) -> None:
        if self.truncation is not None:
            lower, upper = (_values(bound, frame) for bound in self.truncation)
            is_free = (status == 2) | (self.has_hurdle & (values == 0))
            if outside := np.sum(((values < lower) | (values > upper)) & ~is_free):
                raise ValueError(
                    f"Column {self.column!r} is outside its truncation bounds in "
                    f"{_messages.rows(outside)}. Give the bounds on the scale of "
                    f"{self.column!r} itself, or remove those rows."
                )
        for name, side in (("floor", -1), ("ceiling", 1)):
            bound = getattr(self.recording, name)
            if beyond := np.sum((side * values > side * bound) & (status != 2)):
                fact = (
                    f"Column {self.column!r} is beyond its {name} of {bound:g} in "
                    f"{_messages.rows(beyond)}."
                )
                if name not in self.recording.inferred:
                    raise ValueError(
                        f"{fact} Correct them, or the bounds, which are its own values."
                    )
                _messages.warn(
                    f"{fact} They count as the {name}, which was read from a pile in the training "
                    f"rows. If there is none, fit exact({self.column})."
                )

    def status_of(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the rows' codes of censoring, which are 0 without their column."""
        if self.status is None or self.status not in frame:
            return np.zeros(len(frame), dtype=int)
        column, known = frame[self.status], STATUS_CODES
        if self.status_rule is not None:
            try:
                column = pd.Series(expressions.evaluate(self.status_rule, {self.status: column}))
            except TypeError:
                raise ValueError(
                    f"cens() does arithmetic on column {self.status!r}, which holds text. Compare "
                    f"it instead, as in cens({quote(self.status)} == 'alive')."
                ) from None
            known = BRMS_CODES
        positions, words = pd.factorize(column)
        found = [known.get(spelling(word).strip().lower()) for word in words]
        if unknown := [word for word, code in zip(words, found, strict=True) if code is None]:
            raise ValueError(
                f"Column {self.status!r} must say 'left', 'right' or 'none' for each row, or "
                f"'interval', but gives {_messages.listing(unknown)}. Recode it; a value below a "
                "detection limit is 'left'. Or use brms's codes, -1, 1, 0 and 2: write "
                f"{quote(self.column)} | cens({quote(self.status)}) if 1 means censored, and "
                f"{quote(self.column)} | cens(1 - {quote(self.status)}) if it means an event."
            )
        return np.array(found)[positions]

    def weights_of(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the rows' weights, which are 1 without their column. A survey's average 1."""
        weights = _values(self.weights if self.weights and self.weights in frame else 1.0, frame)
        if negative := np.sum(weights < 0):
            raise ValueError(
                f"Column {self.weights!r} is negative in {_messages.rows(negative)}. "
                "Weights must be 0 or more."
            )
        return relative(weights) if self.survey else weights


def _values(operand: Operand, frame: pd.DataFrame) -> np.ndarray:
    if isinstance(operand, str):
        return frame[operand].to_numpy(float)
    return np.full(len(frame), operand)

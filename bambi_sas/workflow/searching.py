"""`search`: a forward selection that score tests guide and LOO judges. See docs/checking.md."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.bridge import families, formulas
from bambi_sas.bridge.model import KEYWORDS, Model, parts_of, take_keywords
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.engine import fitting
from bambi_sas.formula import editing, frames, namespace, text
from bambi_sas.learning import masses
from bambi_sas.response import left_side
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.response import Response
from bambi_sas.workflow import checking, crossval, remedies, updating
from bambi_sas.workflow.fit import Fit, contents_of, fitted
from bambi_sas.workflow.residuals import Residuals, covariates_of

# A run this short ranks models as a full one would, in a third of the time.
_SCREENING = {"chains": 2, "draws": 200, "tune": 120, "retries": False, "cores": 1}
# A step is worth a try on less evidence than a finding takes.
_PROPOSING = checking.Strictness(0.25, 0.001)
_MOST_STEPS_AT_ONCE, _MOST_FAILED_STEPS, _MOST_FULL_FITS, _MOST_NEW_SMOOTHS = 5, 2, 6, 6
_MOST_R_HAT, _MOST_DIVERGENCES = 1.12, 3
_FEW_ROWS, _MOST_SWEPT_COVARIATES = 1000, 8
# LOO can't tell two models apart within the first difference; and within the second, unless it is
# a standard error. A greater one may rest on a few rows, but those rows are real.
_NO_DIFFERENCE, _CLEAR_DIFFERENCE = 4.0, 10.0


class Candidate(NamedTuple):
    """A model: its formulas and its family."""

    formulas: tuple[str, ...]
    family: str

    @property
    def complexity(self) -> float:
        """Its parameters, terms and transforms. A smooth counts twice."""
        terms = [
            term for each in self.formulas for _, term in editing.summands(text.split(each)[1])
        ]
        calls = sum(term.count("(") for term in terms) + text.split(self.formulas[0])[0].count("(")
        return len(FAMILIES[self.family].learnt) + len(terms) + calls


class Score(NamedTuple):
    """What screening found of a candidate: each row's LOO and steps worth trying; or why not."""

    elpd: Any = None
    steps: tuple[str, ...] = ()
    note: str = ""

    @property
    def total(self) -> float:
        """The sum of its LOO scores."""
        return -np.inf if self.elpd is None else float(self.elpd.sum())


def search(
    formula: formulas.FormulaLike,
    data: Any,
    *,
    max_candidates: int = 30,
    random_seed: Any = 0,
    progressbar: bool = True,
    **options: Any,
) -> Fit:
    """Look for the model of a response that predicts it best, and fit that.

    It tries transforms, the families that suit the column, smooths, terms for the scale and the
    shape, and interactions of two covariates. Of two models that LOO can't tell apart, it takes the
    simpler. The winner's LOO is a little flattering, and its intervals ignore the search.

    Parameters
    ----------
    formula : str or bambi.Formula
        The response, the covariates, and any groups and wrappers. All of them are kept.
    data : pandas.DataFrame or polars.DataFrame, or a list of imputed ones
    max_candidates : int, default 30
        The most models to try.
    random_seed : int, default 0
    progressbar : bool, default True
    **options
        As for `brm`. A ``family`` is then the only one that is tried.

    Returns
    -------
    Fit
        One whose sampler had no trouble. Its ``candidates`` is the table of all that were tried.

    Examples
    --------
    >>> fit = search("y ~ age + sex + (1|site)", data)  # doctest: +SKIP
    """
    _messages.require_whole("max_candidates", max_candidates, 1)
    building = take_keywords(options)
    fitting.nutpie_settings(options, KEYWORDS)
    texts, scope = formulas.texts_of(formula), namespace.callers_scope()
    # Worker threads can't see the caller's own names.
    names = text.names_in(texts)
    own = {name: scope[name] for name in names & scope.keys() if name not in namespace.FUNCTIONS}
    building["extra_namespace"] = own | dict(building.get("extra_namespace") or {})
    family = building.pop("family", None)
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    with progress("Searching", max_candidates + 1, progressbar) as advance:
        state = _Search(frames.copies_of(data), building, options, seed, max_candidates, advance)
        state.explore(texts, getattr(family, "name", family))
        return state.winner()


def implied_family(response: Response, texts: list[str]) -> str | None:
    """Return the most general family that some formulas allow, if they rule out the default."""
    named = editing.sides(texts)
    if response.trials is not None:
        return "beta_binomial"
    if "zoi" in named or "coi" in named:
        return "beta"
    return "negativebinomial" if "zi" in named else "gaussian" if response.known_error else None


@dataclass
class _Search:
    """The rows, the keywords of `Model` and of its ``fit``, and the candidates so far."""

    data: list[pd.DataFrame]
    building: dict[str, Any]
    options: dict[str, Any]
    seed: int
    most: int
    advance: Callable[[int], Any]
    column: str = ""
    first: list[Candidate] = field(default_factory=list)
    scores: dict[Candidate, Score] = field(default_factory=dict)

    def _model(self, candidate: Candidate) -> Model:
        formula = formulas.unchecked(*candidate.formulas)
        return Model(formula, self.data, candidate.family, **self.building)

    def _fit(self, candidate: Candidate, **settings: Any) -> tuple[Fit, str | None]:
        seed = self.seed ^ zlib.crc32(repr(candidate).encode())
        own = self.options | settings | {"random_seed": seed, "progressbar": False}
        return fitted(self._model(candidate), own)

    def _screened(self, candidate: Candidate) -> Score:
        with _messages.collecting():
            try:
                sampled, training, _ = contents_of(self._fit(candidate, **_SCREENING)[0])
                assert training is not None
                elpd = crossval.loo(sampled.posterior, training).elpd_i
                residuals = Residuals.of(sampled.posterior, training)
                found = checking.findings(residuals, _PROPOSING)
            except (ValueError, ArithmeticError, np.linalg.LinAlgError) as error:
                return Score(note=str(error))
        if not np.isfinite(elpd).all():
            return Score(note="A row is impossible under it.")
        health = sampled.diagnostics
        # A clean fit of it would take minutes, and so would that of any model built upon it.
        is_hard = health.r_hat > _MOST_R_HAT or health.divergences > _MOST_DIVERGENCES
        if is_hard and candidate not in self.first:
            return Score(note="It is hard to sample.")
        kinds = (*checking.MOMENTS, "interaction", "zeros")
        steps = tuple(x.advice for x in found if x.check in kinds and "~" in x.advice)
        return Score(elpd, steps)

    def screen(self, candidates: list[Candidate]) -> None:
        """Score those that are new, as far as the limit allows."""
        new = [x for x in dict.fromkeys(candidates) if x not in self.scores]
        new = new[: self.most - len(self.scores)]
        cores = self.options.get("cores") or _threads.cores_here()
        for candidate, score in zip(new, _threads.each(self._screened, new, cores), strict=True):
            earlier = (x.elpd for x in self.scores.values() if x.elpd is not None)
            first = next(earlier, score.elpd)
            if score.elpd is not None and score.elpd.attrs["limits"] != first.attrs["limits"]:
                score = Score(note="It records the response differently, so LOO can't compare it.")
            self.scores[candidate] = score
            self.advance(1)

    @property
    def best(self) -> Candidate:
        """The candidate with the highest LOO."""
        return max(self.scores, key=lambda candidate: self.scores[candidate].total)

    def _changed(self, start: Candidate, *changes: str) -> Candidate:
        texts = updating.changed(list(start.formulas), changes, self.column)[0]
        return Candidate(tuple(texts), start.family)

    def explore(self, texts: list[str], family: str | None) -> None:
        """Choose a form for the response, then terms; and again, until neither changes."""
        forms = self._forms(texts, family)
        start = Candidate(tuple(texts), "")
        self.first = [_in_form(start, form) for form in forms]
        self.screen(self.first)
        if not np.isfinite(self.scores[self.best].total):
            raise ValueError(
                f"No candidate could be fitted. {next(iter(self.scores.values())).note}"
            )
        # The forms that did best with fewer terms are the likeliest to overtake.
        order = sorted(forms, key=lambda x: -self.scores.get(_in_form(start, x), Score()).total)
        typed, is_swept = self.best, False
        while len(self.scores) < self.most:
            count = len(self.scores)
            self._add_terms(self.most - min(len(forms) - 1, 3))
            if not is_swept:
                # The steps so far may have led astray: a tensor product's curves are coarse.
                additive, is_swept = self._swept(typed), True
                if self._has_few_rows:
                    additive += [_in_form(x, form) for x in additive[1:] for form in order[1:2]]
                    additive += self._swept(self.best)
                self.screen(additive[::-1])
            self.screen([_in_form(self.best, form) for form in order[:4]])
            if len(self.scores) == count:
                break
        # Last, so that the same model without these smooths is there to fall back on.
        if self._has_few_rows and _smooths(*self.best.formulas[1:]):
            self.screen(self._swept(self.best, is_bold=True)[1:])

    @property
    def _has_few_rows(self) -> bool:
        return len(self.data[0]) <= _FEW_ROWS

    def _swept(self, start: Candidate, *, is_bold: bool = False) -> list[Candidate]:
        with _messages.collecting():
            return [
                self._changed(start, *x) for x in _sweeps(*parts_of(self._model(start)), is_bold)
            ]

    def _add_terms(self, limit: int) -> None:
        """Take the steps that the residuals propose, several at a time, while LOO improves."""
        tried: set[str] = set()
        failures = 0
        while len(self.scores) < limit and failures < _MOST_FAILED_STEPS:
            best = self.best
            room = _MOST_NEW_SMOOTHS + _smooths(*self.first[0].formulas) - _smooths(*best.formulas)
            steps = _compatible(
                [x for x in self.scores[best].steps if x not in tried], max(room, 0)
            )
            if not steps:
                return
            fewer = steps[: (len(steps) + 1) // 2]
            self.screen(new := [self._changed(best, *each) for each in (steps, fewer)])
            failures += all(self.scores.get(x, Score()).elpd is None for x in new)
            if self.best == best:
                tried.update(fewer)

    def _forms(self, texts: list[str], family: str | None) -> list[Candidate]:
        """Return each left side and family that suits the column, with any formula for zeros."""
        left = text.split(texts[0])[0]
        response = left_side.parse(left, self.building["extra_namespace"].get)
        self.column = response.column
        is_open, family = family is None, family or implied_family(response, texts)
        zeros = [each for each in texts[1:] if text.split(each)[0] in masses.PARAMETERS]
        # A bad response is refused here, and not put down to every candidate.
        design, training = parts_of(
            self._model(Candidate((f"{left} ~ 1", *zeros), family or "gaussian"))
        )
        assert training is not None
        y, recording = training.observed.values, design.response.recording

        def form(transform: str, name: str, *others: str) -> Candidate:
            return Candidate(
                (editing.with_left(left, transform, self.column), *zeros, *others), name
            )

        if is_open and family == "negativebinomial":
            return [form(".", "poisson"), form(".", family)]
        if family and (FAMILIES[design.response.family].support[0] >= -1 or response.known_error):
            return [form(".", families.as_asked(design.response.family))]
        transforms, others = ["."], []
        if not response.helper and y.min() >= 0:
            transforms += ["log(.)" if y.min() > 0 or zeros else "log1p(.)", "sqrt(.)"]
            if y.max() <= 1:
                is_inside = y.min() > 0 and y.max() < 1
                others += [form(".", "beta", *([] if is_inside or zeros else ["zoi ~ 1"]))]
                others += [form("logit(.)", "sinhasinh")] if is_inside else []
            elif recording.step == 1 and not np.any(y % 1):
                others += [form(".", "poisson"), form(".", "negativebinomial")]
                others += (
                    [form(".", "negativebinomial", "zi ~ 1")] if y.min() == 0 and not zeros else []
                )
            elif y.min() > 0:
                others += [form(".", "bct")]
            elif not zeros:
                others += [form("log(.)", "sinhasinh", "hu ~ 1")]
        names = [design.response.family] if family else ["gaussian", "sinhasinh"]
        return [form(each, name) for each in transforms for name in names] + others * (not family)

    def winner(self) -> Fit:
        """Fit the simplest model that LOO can't tell from the best, of those that are clean."""
        scores, most_smooths = dict(self.scores), {x.family: np.inf for x in self.scores}
        for turn in range(_MOST_FULL_FITS):
            usable = {
                x: score
                for x, score in scores.items()
                if not score.note
                and (_smooths(*x.formulas) <= most_smooths[x.family] or x in self.first)
            }
            if not usable:
                break
            top = max(usable.values(), key=lambda score: score.total)
            close = [x for x, score in usable.items() if _is_close(score, top)]
            chosen = min(close, key=lambda x: (x.complexity, -usable[x].total))
            with _messages.collecting():
                fit, complaint = self._fit(chosen)
            if complaint is None:
                fit.candidates = _table(scores, chosen)
                if (loss := self.scores[self.best].total - top.total) > _CLEAR_DIFFERENCE:
                    _messages.warn(
                        f"The best model of {self.column!r} gave no clean fit, so this is a "
                        f"plainer one, about {loss:.0f} worse in LOO. See the notes in .candidates."
                    )
                return fit
            scores[chosen] = scores[chosen]._replace(note=complaint)
            # Its likes would fail alike, and as slowly. A curved scale is the usual cause.
            plainer = _straightened(chosen, self.first[0])
            self.screen([plainer])
            scores, smooths = self.scores | scores, _smooths(*chosen.formulas)
            most_smooths[chosen.family] = smooths - 1
            if turn:
                most = min(_smooths(*plainer.formulas), smooths * 2 // 3)
                most_smooths = dict.fromkeys(most_smooths, most)
        notes = [score.note for score in scores.values() if score.elpd is not None and score.note]
        raise ValueError(f"None of the best candidates gave a clean fit. {notes[0]}")


def _sweeps(design: Design, training: Training | None, is_bold: bool) -> tuple[list[str], ...]:
    """Return the changes that make the location additive in smooths; and the scale too.

    Bends that no one test can show may still add up.
    """
    assert training is not None
    columns = [training.frame[name] for name in covariates_of(design)]
    if len(columns) > _MOST_SWEPT_COVARIATES:
        return ()

    def steps(moment: str, columns: list[pd.Series]) -> list[str]:
        found = (
            remedies.for_trend(design, moment, x, x.nunique() > 10, is_bold=is_bold)
            for x in columns
        )
        return [step for step in found if "~" in step and not step.endswith("k=40)")]

    numbers = [x for x in columns if design.columns[str(x.name)].is_continuous]
    location = steps("mean", [x for x in numbers if x.nunique() > 10])
    return location, location + steps("spread", columns)


def _straightened(candidate: Candidate, typed: Candidate) -> Candidate:
    """Return it with lines for the smooths that the search gave the scale and the shape."""
    own, others = editing.sides(typed.formulas), []
    for name, right in editing.sides(candidate.formulas).items():
        for _, term in editing.summands(right):
            smooth = re.fullmatch(r"s\((.+?)(, k=40)?\)", term)
            if smooth and term not in own.get(name, ""):
                right = editing.with_right(right, f". - {term} + {smooth[1]}")
        others.append(f"{name} ~ {right}")
    return Candidate((candidate.formulas[0], *others), candidate.family)


def _smooths(*texts: str) -> int:
    """Return how many smooths some formulas add, less those that they take away."""
    terms = (part for each in texts for part in editing.summands(text.split(each)[1]))
    return sum(1 if sign == "+" else -1 for sign, term in terms if term.startswith(("s(", "t2(")))


def _compatible(steps: list[str], room: int) -> list[str]:
    """Return the first few steps that replace no term twice, with ``room`` for so many smooths."""
    kept: list[str] = []
    gone: set[tuple[str, str]] = set()
    for step in steps:
        left, right = text.split(step)
        removed = {(left, term) for sign, term in editing.summands(right) if sign == "-"}
        if step not in kept and gone.isdisjoint(removed) and _smooths(*kept, step) <= room:
            kept.append(step)
            gone |= removed
    return kept[:_MOST_STEPS_AT_ONCE]


def _in_form(terms: Candidate, form: Candidate) -> Candidate:
    """Return one candidate's terms with another's left side, family and formulas for zeros."""
    sides = editing.sides(terms.formulas)
    own = list(FAMILIES[form.family].learnt)
    if terms.family:
        # The second parameter is each family's scale or precision.
        names = list(FAMILIES[terms.family].learnt)
        renamed = dict(zip(names[1:2], own[1:2], strict=False))
        sides = {renamed.get(name, name): right for name, right in sides.items()}
        sides = {name: right for name, right in sides.items() if name in own}
    sides = editing.sides(form.formulas) | sides
    main = f"{form.formulas[0]} ~ {text.split(terms.formulas[0])[1]}"
    return Candidate((main, *(f"{name} ~ {right}" for name, right in sides.items())), form.family)


def _difference(score: Score, top: Score) -> tuple[float, float]:
    gaps = score.elpd.to_numpy() - top.elpd.to_numpy()
    return float(gaps.sum()), crossval.standard_error(gaps, top.elpd.attrs)


def _is_close(score: Score, top: Score) -> bool:
    difference, error = _difference(score, top)
    return -difference < np.clip(error, _NO_DIFFERENCE, _CLEAR_DIFFERENCE)


def _table(scores: dict[Candidate, Score], chosen: Candidate) -> pd.DataFrame:
    top, rows = max(scores.values(), key=lambda score: score.total), []
    for candidate, score in scores.items():
        numbers = [np.nan] * 3 if score.elpd is None else [score.total, *_difference(score, top)]
        row = ["; ".join(candidate.formulas), candidate.family, *numbers]
        rows.append([*row, candidate == chosen, score.note])
    names = ["formula", "family", "elpd", "elpd_diff", "dse", "chosen", "note"]
    return pd.DataFrame(rows, columns=names).sort_values("elpd", ascending=False, kind="stable")

"""Read the arguments of the methods that are about one person's visits."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas import posterior as answers
from bambi_sas.design.design import Design
from bambi_sas.design.serial import Visits
from bambi_sas.design.training import Training, kept_rows, require_rows
from bambi_sas.distribution import kalman
from bambi_sas.formula import frames
from bambi_sas.posterior import conditioning, predictors, quantities
from bambi_sas.posterior.conditioning import Given
from bambi_sas.posterior.posterior import Posterior

_NEEDS = (
    "needs a model of one person's rows: ar() or track() in the formula, a group effect such as "
    "(age|id), or the fit that follow() returns."
)


class Asked(NamedTuple):
    """Some rows in plain form, and all that the answers about them depend on."""

    posterior: Posterior
    frame: pd.DataFrame
    new_groups: Any
    given: Given | None = None


def asked(
    posterior: Posterior,
    training: Training | None,
    data: Any,
    new_groups: str,
    need: str,
    given: Any,
    as_new: Any = None,
) -> Asked:
    """Read ``data`` and any rows that are ``given``. ``need`` is as for `predictors.read`."""
    predictors.require_choice(new_groups)
    design = posterior.design
    unseen, own, choice = taken_as_new(posterior, new_groups, as_new)
    if given is None:
        if data is None:
            frame = require_rows(training, "A call with no data").frame
        else:
            frame = predictors.read(posterior, data, new_groups, need, unseen)
        return Asked(own, frame, choice)
    if unseen:
        raise ValueError("given= already takes its people as new. Leave out as_new=.")
    if data is None:
        raise ValueError("With given=, pass the rows to answer for as data.")
    data, given = frames.as_pandas(data), frames.as_pandas(given)
    if design.serial is None:
        return _by_effects(posterior, data, new_groups, need, given)
    serial, known = design.serial, read(posterior, given, new_groups, "observed")
    frame = read(posterior, _named(data, known, serial.group), new_groups, need)
    _require_others(design, frame, known, serial.group)
    visits, others = (serial.visits(rows, design.names) for rows in (frame, known))
    # Rows that are asked about don't see each other, so they may share a time.
    distinct = visits.taken(~pd.DataFrame(visits._asdict()).duplicated().to_numpy())
    serial.require_usable(Visits(*map(np.append, others, distinct)))
    return Asked(posterior, frame, new_groups, Given(known))


def taken_as_new(
    posterior: Posterior, new_groups: str, as_new: Any
) -> tuple[list[str], Posterior, str]:
    """Return the factors of ``as_new``, a posterior without their groups, and what they get."""
    if not (unseen := _factors_named(posterior.design, as_new)):
        return [], posterior, new_groups
    choice = "population" if new_groups == "error" else new_groups
    return unseen, posterior.without_levels(unseen), choice


def _factors_named(design: Design, as_new: Any) -> list[str]:
    """Return the factors that ``as_new`` names, with any that are nested in them by ``a/b``."""
    if as_new is None or isinstance(as_new, bool | np.bool_):
        return list(design.groupings) if as_new else []
    names = list(as_new) if pd.api.types.is_list_like(as_new) else [as_new]
    spellings = {name: [name, *factor.variables] for name, factor in design.groupings.items()}
    known = list(dict.fromkeys(name for each in spellings.values() for name in each))
    for name in (name for name in names if name not in known):
        raise _messages.unknown("factor in as_new=", name, known)
    return [factor for factor, each in spellings.items() if not set(names).isdisjoint(each)]


def read(posterior: Posterior, data: Any, new_groups: str, need: str) -> pd.DataFrame:
    """Return rows that say whose they are and when, and whose groups' effects are known."""
    assert posterior.design.serial is not None
    frames.require_columns(frames.as_pandas(data), posterior.design.serial.columns)
    frame = predictors.read(posterior, data, new_groups, need)
    require_known_groups(posterior.design, frame, new_groups)
    return frame


def require_known_groups(design: Design, frame: pd.DataFrame, new_groups: str) -> None:
    """Refuse a group whose unknown effect would add to the correlation of a person's rows."""
    scope = design.scope(frame)
    for name, grouping in design.groupings.items() if new_groups != "typical" else ():
        if grouping.positions_in(scope).min() < 0:
            raise ValueError(
                f"One person's visits share a group of {name!r}, whose effect the fit doesn't "
                "know. Learn it with fit.adapt(), or pass new_groups='typical' to give it none."
            )


def _named(data: pd.DataFrame, known: pd.DataFrame, group: str | None) -> pd.DataFrame:
    """Return rows with their person, if they lack that column and only one person is given."""
    if group is None or group in data.columns or known[group].nunique() > 1:
        return data
    return data.assign(**{group: known[group].iloc[0]})


def _require_others(
    design: Design, frame: pd.DataFrame, known: pd.DataFrame, group: str | None
) -> None:
    """Refuse given rows that are of none of the people asked about, or are the rows asked about."""
    people = [set(map(frames.spelling, x[group].unique())) for x in (frame, known) if group]
    if people and people[0].isdisjoint(people[1]):
        raise ValueError(
            f"No one in column {group!r} of the data has a row in given=: they are "
            f"{_messages.listing(sorted(people[0]), 3)}, and it has "
            f"{_messages.listing(sorted(people[1]), 3)}. Name them alike."
        )
    names = [name for name in design.used if name in frame and name in known]
    if design.response.column in names:
        rows, others = (pd.util.hash_pandas_object(x[names]) for x in (frame, known))
        if (is_twice := rows.isin(others).to_numpy()).any():
            raise ValueError(
                f"The row at index {_messages.listing(frame.index[is_twice][:1])} is in given= "
                "too, so it would be scored given itself. Leave it out of one of them; or, to "
                "score every row given the earlier ones, use zgain()."
            )


def _by_effects(
    posterior: Posterior, data: pd.DataFrame, new_groups: str, need: str, given: pd.DataFrame
) -> Asked:
    """Learn people's effects from the given rows alone. They are the factor with most groups."""
    design = posterior.design
    if not design.groups:
        raise ValueError(f"given= {_NEEDS}")
    group = max(design.groupings.values(), key=lambda x: x.fineness).variables[-1]
    own = answers.gains.factors_of(design, group)
    frames.require_columns(given, [name for x in design.groupings.values() for name in x.variables])
    known = predictors.read(posterior, given, new_groups, "observed", own)
    frame = predictors.read(posterior, _named(data, known, group), new_groups, need, own)
    _require_others(design, frame, known, group)
    adapted = answers.adaptation.adapt(posterior.without_levels(own), known, 0, False)
    # Someone with no rows there is a member of the population.
    choices = dict.fromkeys(design.groupings, "typical") | dict.fromkeys(own, "population")
    choice = {"typical": choices, "error": "population"}.get(new_groups, new_groups)
    return Asked(adapted, frame, choice)


def require_earlier(question: Asked) -> None:
    """Refuse to draw a path that starts before one of its person's given rows."""
    design = question.posterior.design
    if design.serial is not None and question.given is not None:
        visits, known = (
            design.serial.visits(rows, design.names)
            for rows in (question.frame, question.given.rows)
        )
        last = pd.Series(known.times).groupby(known.people).max().reindex(visits.people)
        if count := np.sum(visits.times < last.to_numpy()):
            raise ValueError(
                f"predict() draws paths onward, but {_messages.rows(count)} of the data come "
                f"before a row of given=, by {_messages.listing(design.serial.clock)}. Leave "
                "them out, or use centiles(given=)."
            )


def gains(
    posterior: Posterior,
    training: Training | None,
    data: Any,
    names: tuple[str | None, str | None],
    new_groups: str,
    probs: np.ndarray | None,
) -> tuple[pd.DataFrame, Visits, np.ndarray]:
    """Return some rows, their visits, and each one's `quantities.scoring` given the earlier ones.

    ``names`` are those of the columns of people and of times, which a copula knows already.
    """
    predictors.require_choice(new_groups)
    design, (group, time) = posterior.design, names
    if (serial := design.serial) is None:
        return _gains_by_effects(posterior, training, data, names, new_groups, probs)
    if group not in (None, serial.group) or time not in (None, serial.unit, *serial.clock):
        raise ValueError(f"This fit follows people by {serial.name}. Leave out group= and time=.")
    if data is not None:
        frame = read(posterior, data, new_groups, "observed")
    elif serial.is_followed:
        raise ValueError("The training rows were not followed. Pass the visits as data.")
    else:
        frame = require_rows(training, "A call with no data").frame
    serial.require_usable(visits := serial.visits(frame, design.names))
    compute = quantities.scoring(design.response.observe(frame), probs)
    # Rows at one time must not see each other, so then each is asked about apart from itself.
    has_ties = pd.DataFrame(visits._asdict()).duplicated().any()
    given = Given(frame, kalman.EARLIER, None if has_ties else np.arange(len(frame)))
    return frame, visits, conditioning.by_row(posterior, frame, compute, new_groups, given=given)


def _gains_by_effects(
    posterior: Posterior,
    training: Training | None,
    data: Any,
    names: tuple[str | None, str | None],
    new_groups: str,
    probs: np.ndarray | None,
) -> tuple[pd.DataFrame, Visits, np.ndarray]:
    design, (group, time) = posterior.design, names
    if group is None or time is None:
        advice = "needs the columns of people and of times, as in group='id', time='age'."
        raise ValueError(f"A gain {advice if design.groups else _NEEDS}")
    own = answers.gains.factors_of(design, group)
    if data is None:
        training = require_rows(training, "A call with no data")
        frame, source = training.frame, training.source
    else:
        frame = predictors.read(posterior, data, new_groups, "observed", own)
        source = kept_rows(design, frames.as_pandas(data), frame.columns)
    frames.require_columns(frame, [group])
    if time not in frame or (time in source and source[time].dtype == "category"):
        frames.require_columns(source, [time])
        times = source[time]
    else:
        times = frame[time]
    found = answers.gains.zgain(posterior, frame, group, times, new_groups, probs)
    return frame, Visits(frame[group].to_numpy(), pd.factorize(times, sort=True)[0] * 1.0), found


def require_independent(design: Design, frame: pd.DataFrame) -> None:
    """Refuse to adapt to correlated rows, which would count as if they were independent."""
    serial, survey = design.serial if design.groups else None, design.response.survey
    is_across = survey and design.groups and not survey.factors
    if survey and is_across and len(survey.clusters(frame).strata) < len(frame):
        raise ValueError(
            "adapt() takes rows as independent, which those of one cluster of "
            f"{_messages.listing(survey.cluster)} are not. Fit again with them included."
        )
    if serial is None or (serial.group and serial.group not in frame):
        return
    if frame[serial.group].duplicated().any() if serial.group else len(frame) > 1:
        raise ValueError(
            f"adapt() takes rows as independent, which under {serial.name} one person's are not. "
            "Pass it one row of each person, such as their first."
        )

"""Any quantity of some rows, given the same people's other rows, under ``ar()`` or ``track()``.

Under each draw, the other rows leave a row's normal score with a mean and an SD. Those join its
linear predictors, so everything that works on a `RowBatch` gives the conditional answer.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _threads
from bambi_sas._progress import progress
from bambi_sas.design.design import Design
from bambi_sas.design.serial import Visits
from bambi_sas.distribution import kalman
from bambi_sas.posterior import predictors, quantities
from bambi_sas.posterior.batch import SCORE_LOG_SD, SCORE_MEAN, RowBatch, Rows
from bambi_sas.posterior.posterior import Posterior

# Rows times draws in one job.
_JOB_SIZE = 2**20
# A value at the very end of the range has an infinite score, which would leave no forecast.
_FURTHEST = 30.0


@dataclass(frozen=True)
class Given:
    """What is known of the people whose rows are asked about.

    Attributes
    ----------
    rows : DataFrame
        With their responses, in plain form.
    wanted : int
        As for `kalman.condition`. A row that is asked about sees those at its own time, unless
        this is ``EARLIER``.
    own : ndarray, optional
        If the rows asked about are some of these, their positions. None sees itself.
    seed : int
        For scores that are ``DRAWN``.
    """

    rows: pd.DataFrame
    wanted: int = kalman.OTHERS
    own: np.ndarray | None = None
    seed: int = 0

    @classmethod
    def others(cls, design: Design, frame: pd.DataFrame, own: Any = slice(None)) -> "Given | None":
        """Return what makes some rows conditional on their person's others, if they are linked."""
        if design.copula is None or not design.copula.is_in(frame):
            return None
        return cls(frame, kalman.OTHERS, np.arange(len(frame))[own])


def by_row(
    posterior: Posterior,
    frame: pd.DataFrame,
    compute: Callable[[RowBatch], Any],
    new_groups: Any = "error",
    left_out: Any = (),
    *,
    given: Given | None,
) -> np.ndarray:
    """Return what `predictors.by_row` does, conditional on anything that is ``given``."""
    if given is None:
        return predictors.by_row(posterior, frame, compute, new_groups, left_out)
    results = _each_block(posterior, frame, compute, (new_groups, left_out), given)
    return predictors.joined(results, len(frame))


def _sequence(design: Design, frame: pd.DataFrame, given: Given) -> tuple[np.ndarray, ...]:
    """Put the visits of the people who are asked about in order.

    Return each one's position among the rows asked about and the rows given, or -1; and then what
    `Visits.in_order` does of edges and gaps.
    """
    assert design.serial is not None
    visits, seen = design.serial.visits(frame, design.names), np.arange(len(given.rows))
    known = design.serial.visits(given.rows, design.names) if len(seen) else visits.taken(seen)
    if given.own is None:
        places = np.full((2, len(frame) + len(seen)), -1)
        places[0, : len(frame)], places[1, len(frame) :] = np.arange(len(frame)), seen
        everyone = Visits(*map(np.append, visits, known))
    else:
        places, everyone = np.stack([0 * seen - 1, seen]), known
        places[0, given.own] = np.arange(len(frame))
    is_needed = pd.Index(everyone.people).isin(pd.unique(visits.people))
    places = places[:, is_needed]
    is_later = (places[1] >= 0) == (given.wanted == kalman.EARLIER)
    order, edges, gaps = everyone.taken(is_needed).in_order(is_later)
    return *places[:, order], edges, gaps


def _each_block(
    posterior: Posterior, frame: pd.DataFrame, compute: Any, groups: Any, given: Given
) -> Iterator[tuple[np.ndarray, Any]]:
    design = posterior.design
    assert design.serial is not None
    asked, seen, edges, gaps = _sequence(design, frame, given)
    targets, known = Rows(design, frame), Rows(design, given.rows)
    forms = design.serial.forms(posterior.draws)
    observed = design.response.observe(given.rows) if len(given.rows) else None

    def blocks(source: Rows, rows: np.ndarray) -> Iterator[tuple[np.ndarray, RowBatch]]:
        """Yield the blocks of a job's visits that have one of these ``rows``, and their places."""
        places = np.argsort(rows)[np.sum(rows < 0) :]
        if len(places):
            chunk = predictors.Chunk(posterior, source, rows[places], *groups)
            yield from ((places[batch], chunk.block(batch)) for batch in chunk.batches())

    @np.errstate(all="ignore")
    def work(people: tuple[int, int]) -> list[tuple[np.ndarray, Any]]:
        own_edges = edges[people[0] : people[1] + 1]
        own = slice(own_edges[0], own_edges[-1])
        limits = np.empty((2, len(gaps[own]), posterior.size))
        if given.wanted == kalman.DRAWN:
            limits[0] = np.nan
            np.random.default_rng([given.seed, own.start]).standard_normal(out=limits[1])
        else:
            limits[0], limits[1] = -np.inf, np.inf
        for places, block in blocks(known, seen[own]):
            assert observed is not None
            low, high = block.predictive.limit_scores(observed[block.rows])
            if low is high:
                low = high = low.clip(-_FURTHEST, _FURTHEST)
            else:
                is_point = low >= high
                low, high = (
                    np.where(is_point, low.clip(-_FURTHEST, _FURTHEST), x) for x in (low, high)
                )
            limits[0, places], limits[1, places] = low, high
        kalman.condition(limits, gaps[own], own_edges - own.start, forms, given.wanted)
        results = []
        for places, block in blocks(targets, asked[own]):
            moments = {SCORE_MEAN: limits[0, places]}
            if given.wanted != kalman.DRAWN:
                moments[SCORE_LOG_SD] = 0.5 * np.log(limits[1, places])
            block = replace(block, predictors=block.predictors | moments)
            results.append((block.rows, compute(block)))
        return results

    firsts = np.unique(edges[:-1] * posterior.size // _JOB_SIZE, return_index=True)[1]
    jobs = itertools.pairwise([*firsts, len(edges) - 1])
    with _threads.serial_blas(), progress("Computing", len(frame), delay=1.0) as advance:
        for results in _threads.each(work, jobs, _threads.cores_here()):
            yield from results
            advance(sum(len(rows) for rows, _ in results))


def responses(
    posterior: Posterior,
    frame: pd.DataFrame,
    random_seed: Any,
    new_groups: Any = "error",
    left_out: Any = (),
    *,
    given: Given | None = None,
) -> np.ndarray:
    """Draw responses, as rows by draws: a path for each person, if the rows say whose and when."""
    serial = posterior.design.serial
    if serial is None or not serial.is_in(frame):
        compute = quantities.responses(random_seed)
        return predictors.by_row(posterior, frame, compute, new_groups, left_out)
    seed = int(np.random.default_rng(random_seed).integers(2**63))
    given = Given(given.rows if given else frame[:0], kalman.DRAWN, seed=seed)
    # One person's visits share any unknown group.
    new_groups = "sample" if new_groups == "population" else new_groups

    def path(block: RowBatch) -> np.ndarray:
        return block.predictive.quantile(block.predictors[SCORE_MEAN])

    return by_row(posterior, frame, path, new_groups, left_out, given=given)


def correlation(posterior: Posterior, gap: float) -> np.ndarray:
    """Return draws of the correlation of two scores so far apart."""
    assert posterior.design.serial is not None
    limits = np.array([[1.0, -np.inf], [1.0, np.inf]])[..., None].repeat(posterior.size, 2)
    forms = posterior.design.serial.forms(posterior.draws)
    kalman.condition(limits, np.array([0.0, gap]), np.array([0, 2]), forms, kalman.EARLIER)
    return limits[0, 1]

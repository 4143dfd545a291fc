"""``ar()`` and ``track()``: the correlation of one person's normal scores. See docs/groups.md."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design import packed, terms
from bambi_sas.design.blocks import Draws, Independent, PriorBlock, shape_of
from bambi_sas.design.columns import Column
from bambi_sas.design.prior import Prior
from bambi_sas.design.scope import Scope
from bambi_sas.formula import frames
from bambi_sas.formula.expressions import Node

KINDS = ("ar", "track")
SHARES = "track_shares"
_PARTS = np.array(["lasting", "smooth", "rough", "noise"])
# One person's rows are held under every draw at once, in 64 KB each.
MAX_VISITS = 20_000


class Visits(NamedTuple):
    """Whose each row is, as text, and its time."""

    people: np.ndarray
    times: np.ndarray

    def taken(self, rows: Any) -> "Visits":
        """Return some of the rows."""
        return Visits(self.people[rows], self.times[rows])

    def in_order(self, ties: Any = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sort the rows by person, time and ``ties``.

        Return that order, where each person's rows start and end in it, and the time since the
        last visit, which is 0 at a first one.
        """
        codes = pd.factorize(self.people, sort=True)[0]
        order = np.lexsort((ties + 0 * codes, self.times, codes))
        edges = np.append(0, np.bincount(codes).cumsum())
        gaps = np.diff(self.times[order], prepend=0.0)
        gaps[edges[:-1]] = 0.0
        return order, edges, gaps


@dataclass(frozen=True, eq=False)
class Shares(Independent):
    """Shares with a Dirichlet prior, sampled as the logs of gamma variables in their proportion."""

    def pack(self, information: Mapping[str, np.ndarray]) -> packed.Packed:
        """Return its packed form."""
        shape, a = shape_of(self.coords), self.prior.args["a"]
        return packed.Packed([packed.Elements(self.label, shape, packed.GAMMA, a, 1, 1, True)])

    def finish(self, draws: dict[str, np.ndarray]) -> None:
        """Make them add up to 1."""
        draws[self.label] = draws[self.label] / draws[self.label].sum(axis=0)


@dataclass(frozen=True, eq=False)
class Serial:
    """A Gaussian copula over each person's rows.

    Attributes
    ----------
    kind : str
        One of `KINDS`.
    name : str
        As in the formula.
    time : Node
    clock : tuple of str
        The columns that it is made of.
    group : str or None
        The column that names people, unless there is one series.
    gap, span : float
        About the typical time between two visits, and between a person's first and last.
    given : dict of str to Prior
        The user's priors.
    is_followed : bool
        Whether it was learnt afterwards, from other rows than the training rows.
    """

    kind: str
    name: str
    time: Node
    clock: tuple[str, ...]
    group: str | None
    gap: float = 1.0
    span: float = 1.0
    given: dict[str, Prior] = field(default_factory=dict)
    is_followed: bool = False

    @property
    def columns(self) -> list[str]:
        """Those that say whose a row is, and when."""
        return [self.group, *self.clock] if self.group else [*self.clock]

    @property
    def unit(self) -> str:
        """Its time, as in the formula."""
        inner = self.name[len(self.kind) + 1 : -1]
        return re.sub(
            rf"(^|, )(gr=)?{re.escape(str(self.group))}(?=,|$)|, p=1|time=", "", inner
        ).strip(", ")

    def is_in(self, frame: pd.DataFrame) -> bool:
        """Say whether some rows have those columns."""
        return all(name in frame for name in self.columns)

    def scope(self, frame: pd.DataFrame, names: Mapping[str, Any]) -> Scope:
        """Return what evaluates its time."""
        return Scope(frame, {name: Column(name, marks=np.zeros(1)) for name in self.clock}, names)

    def times(self, frame: pd.DataFrame, names: Mapping[str, Any]) -> np.ndarray:
        """Return each row's time, given the user's own ``names``."""
        try:
            times = self.scope(frame, names).numbers(self.time)
        except (ValueError, TypeError) as error:
            raise terms.unusable(self.name, error) from error
        if bad := np.sum(~np.isfinite(times)):
            raise terms.not_finite(self.name, bad)
        return times

    def visits(self, frame: pd.DataFrame, names: Mapping[str, Any]) -> Visits:
        """Read some rows."""
        codes, people = pd.factorize(frame[self.group] if self.group else np.zeros(len(frame)))
        spelt = np.array([frames.spelling(each) for each in people.tolist()], object)
        return Visits(spelt[codes], self.times(frame, names))

    def require_usable(self, visits: Visits) -> None:
        """Refuse people who are spelt in two ways or have too many rows, and ties under ``ar``."""
        order, edges, gaps = visits.in_order()
        frames.require_distinct_spellings(str(self.group), visits.people[order[edges[:-1]]])
        if (most := np.diff(edges).max()) > MAX_VISITS:
            raise ValueError(
                f"{self.name} has a series of {_messages.rows(most)}; the limit is "
                f"{MAX_VISITS:,}. Cut it into shorter ones, and name them with gr=."
            )
        gaps[edges[:-1]] = 1.0
        if self.kind == "ar" and len(tied := order[gaps == 0]):
            whose = f" of {self.group} = {visits.people[tied[0]]!r}" * bool(self.group)
            raise ValueError(
                f"{self.name} has two rows{whose} at the time {visits.times[tied[0]]:g}, which it "
                "would make equal. Use track(), which allows for noise"
                + (", or average them." if self.group else "; or name each series with gr=.")
            )

    def learnt(self, frame: pd.DataFrame, names: Mapping[str, Any]) -> "Serial":
        """Return it with the typical times of the training rows, which set its default priors."""
        try:
            serial = replace(self, time=self.scope(frame, names).learnt(self.time))
        except (ValueError, TypeError) as error:
            raise terms.unusable(self.name, error) from error
        serial.require_usable(visits := serial.visits(frame, names))
        _, edges, gaps = visits.in_order()
        if not gaps.any():
            raise ValueError(
                f"No one has rows at two times, so {self.name} has nothing to learn from. Check "
                f"the columns {_messages.listing(self.columns)}, or take that term out."
            )
        # To two digits, so that they are no one's own.
        spans = np.add.reduceat(gaps, edges[:-1])
        gap, span = (float(f"{np.median(x[x > 0]):.2g}") for x in (gaps, spans))
        return replace(serial, gap=gap, span=max(span, gap))

    @property
    def defaults(self) -> dict[str, Prior]:
        """The default priors. Only time scales between a gap and a span can be told apart."""
        least, reach = math.log(self.gap), math.log(self.span / self.gap)
        if self.kind == "ar":
            sd = max(1.5, reach / 2)
            return {"ar_time": Prior.of("LogNormal", mu=least + reach / 2, sigma=sd)}
        centres, sd = least + reach * np.array([0.75, 0.5]), max(0.75, reach / 3)
        return {
            # With a = 1, a share's log has so long a tail that chains mix slowly.
            SHARES: Prior.of("Dirichlet", a=np.full(len(_PARTS), 2.0)),
            "track_time": Prior.of("LogNormal", mu=centres, sigma=sd),
        }

    def with_prior(self, name: str, prior: Any) -> "Serial":
        """Return it with one of the user's priors."""
        prior = terms.require_prior(name, prior)
        if name == SHARES:
            a = np.asarray(prior.args.get("a", ()), float)
            if prior.name != "Dirichlet" or a.shape != _PARTS.shape or not np.all(a > 0):
                raise ValueError(
                    f"The prior for {name!r} must be bmb.Prior('Dirichlet', a=), with a number "
                    f"above 0 for each of {_messages.listing(_PARTS)}."
                )
            prior = Prior.of("Dirichlet", a=a)
        elif not packed.is_positive(prior):
            raise ValueError(
                f"The prior for {name!r} must be for a positive number, such as a LogNormal, Gamma "
                "or InverseGamma, with no hyperprior."
            )
        return replace(self, given=self.given | {name: prior})

    @property
    def blocks(self) -> list[PriorBlock]:
        """The priors: of any shares, and then of the time scales."""
        priors, name = self.defaults | self.given, f"{self.kind}_time"
        hint = terms.hint_of(self.defaults[name])
        if self.kind == "ar":
            return [Independent(name, {}, priors[name], hint)]
        return [
            Shares(SHARES, {f"{SHARES}_dim": _PARTS}, priors[SHARES]),
            Independent(name, {f"{name}_dim": _PARTS[1:3]}, priors[name], hint),
        ]

    @property
    def labels(self) -> list[str]:
        """Its names in the results."""
        return [*self.defaults, *["ar"] * (self.kind == "ar")]

    def summaries(self, draws: Draws) -> dict[str, np.ndarray]:
        """Return draws of what follows from its variables: the correlation one unit apart."""
        return {"ar": np.exp(-1 / draws["ar_time"])} if self.kind == "ar" else {}

    def forms(self, draws: Draws) -> np.ndarray:
        """Return what `kalman.condition` takes, as (5, draws)."""
        if self.kind == "track":
            return np.vstack([draws[SHARES][:3], 1 / draws["track_time"]])
        zeros = 0 * draws["ar_time"]
        return np.vstack([zeros, zeros, zeros + 1, zeros, 1 / draws["ar_time"]])

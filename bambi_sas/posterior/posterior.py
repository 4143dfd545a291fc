"""`Posterior`: a design and its draws, with no rows."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bambi_sas.design.blocks import Coords, shape_of
from bambi_sas.design.design import Design
from bambi_sas.design.terms import Term
from bambi_sas.posterior.arrays import Arrays, Variable

if TYPE_CHECKING:
    import xarray as xr

ROW = "__obs__"


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws of a design's variables.

    Attributes
    ----------
    design : Design
    draws : dict of str to ndarray
        Each variable's elements, in the order of its dimensions, by the draws of all chains.
    samples : dict of str to ndarray
        The labels of ``chain`` and ``draw``.
    extras : dict of str to dict
        The dimensions of any variables that are not the priors' own.
    """

    design: Design
    draws: Mapping[str, np.ndarray]
    samples: Coords
    extras: Mapping[str, Coords] = field(default_factory=dict)

    def __reduce__(self) -> Any:
        return Posterior, (self.design, self.draws, self.samples, self.extras)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return shape_of(self.samples)

    @property
    def size(self) -> int:
        """The number of draws in all."""
        return self.shape[0] * self.shape[1]

    @functools.cached_property
    def tables(self) -> dict[Term, np.ndarray]:
        """What multiplies each term's columns, by draws."""
        found = {}
        for term in self.design.terms:
            if term.fixed is not None:
                found[term] = np.full((1, self.size), term.fixed)
            else:
                values = term.coefficients(self.draws[term.variable])
                found[term] = values if term.weights is None else term.weights @ values
        return found

    def thinned(self, most: int) -> "Posterior":
        """Return it with about so many draws, if it has more."""
        step = max(self.size // most, 1)
        if step == 1 or step > self.shape[1]:
            return self
        return self.taking(np.arange(0, self.shape[1], step))

    def taking(self, positions: np.ndarray) -> "Posterior":
        """Return it with only the draws at some positions of each chain."""
        kept = np.arange(self.size).reshape(self.shape)[:, positions].ravel()
        samples = self.samples | {"draw": self.samples["draw"][positions]}
        return replace(
            self, draws={n: x.take(kept, 1) for n, x in self.draws.items()}, samples=samples
        )

    def moved(self, shifts: Mapping[str, np.ndarray]) -> "Posterior":
        """Return it with something added to the coefficients that some variables hold."""
        draws = dict(self.draws)
        for term in (term for term in self.design.terms if term.variable in shifts):
            draws[term.variable] = term.moved(draws[term.variable], shifts[term.variable])
            # How much a smooth was penalised is as it was.
            summaries = term.summaries(draws).items()
            draws |= {name: x for name, (_, x) in summaries if name != f"{term.label}_edf"}
        return replace(self, draws=draws)

    def positions_of(self, thinned: "Posterior") -> np.ndarray:
        """Return where a thinned posterior's draws lie among its own."""
        is_kept = np.isin(self.samples["draw"], thinned.samples["draw"])
        return np.flatnonzero(np.tile(is_kept, self.shape[0]))

    def unfollowed(self) -> "Posterior":
        """Return it without any track that it has from ``Fit.follow``."""
        if (serial := self.design.serial) is None or not serial.is_followed:
            return self
        draws = {name: x for name, x in self.draws.items() if name not in serial.labels}
        return replace(self, design=replace(self.design, serial=None), draws=draws)

    def without_levels(self, factors: Collection[str]) -> "Posterior":
        """Return it with the SDs of some factors, but none of their groups."""
        groupings = self.design.groupings
        return self.with_levels({n: np.zeros(len(groupings[n].levels), bool) for n in factors})

    def with_levels(self, kept: Mapping[str, np.ndarray]) -> "Posterior":
        """Return it with only the groups that a mask keeps of each of some factors."""
        design, terms = self.design, [t for t in self.design.groups if t.grouping.name in kept]
        for name, is_kept in kept.items():
            design = design.with_grouping(design.groupings[name].narrowed(is_kept))
        dims = {dim for dim, factor in design.group_dims.items() if factor in kept}
        dropped = {name for name, coords in self.extras.items() if not dims.isdisjoint(coords)}
        draws = {name: x for name, x in self.draws.items() if name not in dropped}
        for term in terms:
            draws[term.label] = draws[term.label][np.repeat(kept[term.grouping.name], term.width)]
        return Posterior(
            design, draws, self.samples, {n: c for n, c in self.extras.items() if n in draws}
        )

    def coords(self, name: str) -> Coords:
        """Return a variable's dimensions."""
        return self.extras[name] if name in self.extras else self.design.variables[name]

    def variable(self, name: str) -> Variable:
        """Return a view of a variable in ArviZ's layout: chain and draw first, any groups last."""
        own = list(self.coords(name) | self.samples)
        dims = (*self.samples, *sorted(own[:-2], key=self.design.group_dims.__contains__))
        shaped = self.draws[name].reshape(*shape_of(self.coords(name)), *self.shape)
        return Variable(dims, shaped.transpose([own.index(dim) for dim in dims]))

    def as_arrays(self, attrs: Mapping[str, Any] | None = None) -> Arrays:
        """Return ArviZ's ``posterior`` group."""
        coords = self.samples | {d: x for name in self.draws for d, x in self.coords(name).items()}
        labelled = {dim: Variable((dim,), labels) for dim, labels in coords.items()}
        return Arrays({n: self.variable(n) for n in self.draws}, labelled, dict(attrs or {}))

    @classmethod
    def of_arrays(cls, design: Design, arrays: Arrays) -> "Posterior":
        """Read ArviZ's ``posterior`` group, which may know more groups than the design does."""
        samples = {dim: arrays.labels(dim) for dim in ("chain", "draw")}
        for term in design.terms:
            if (term.variable in arrays.variables) != (
                term.fixed is None
            ) and term.prior is not None:
                fault = "no" if term.fixed is None else "a variable that the model fixes,"
                raise ValueError(
                    f"The draws have {fault} {term.variable!r}. Use those that this model gave."
                )
        for dim, factor in design.group_dims.items():
            levels, grouping = tuple(map(str, arrays.labels(dim))), design.groupings[factor]
            if levels != grouping.levels:
                known = dict(zip(grouping.levels, grouping.sizes, strict=True))
                sizes = np.array([known.get(level, 1) for level in levels])
                design = design.with_grouping(replace(grouping, levels=levels, sizes=sizes))
        draws, extras = {}, {}
        for name, (dims, values, _) in arrays.variables.items():
            if ROW in dims or not set(samples) <= set(dims):
                continue
            if (coords := design.variables.get(name)) is None:
                coords = extras[name] = {d: arrays.labels(d) for d in dims if d not in samples}
            sizes_wanted = {dim: len(labels) for dim, labels in (coords | samples).items()}
            if dict(zip(dims, values.shape, strict=True)) != sizes_wanted:
                raise ValueError(
                    f"The draws of {name!r} have another shape. Use those that this model gave."
                )
            values = np.ascontiguousarray(values.transpose([*map(dims.index, sizes_wanted)]), float)
            draws[name] = values.reshape(-1, np.prod(shape_of(samples)))
        return cls(design, draws, samples, extras)

    @classmethod
    def of_sampled(
        cls, design: Design, sampled: dict[str, np.ndarray], chains: int, extras: Any = None
    ) -> "Posterior":
        """Take the sampler's variables, whose intercepts are at the means of the predictors."""
        extras, sampled = dict(extras or {}), moved_intercepts(design, sampled, -1)
        draws = {}
        for name in design.variables:
            draws[name] = sampled.pop(name)
            for term in (term for term in design.terms if term.variable == name):
                for derived, (coords, values) in term.summaries(draws).items():
                    extras[derived], draws[derived] = coords, values
        for derived, values in design.serial.summaries(draws).items() if design.serial else ():
            extras[derived], draws[derived] = {}, values
        draws |= {name: sampled[name] for name in extras if name in sampled}
        length = next(iter(draws.values())).shape[1] // chains
        return cls(design, draws, {"chain": np.arange(chains), "draw": np.arange(length)}, extras)

    def labelled(self, values: np.ndarray, rows: Any, **coords: Any) -> "xr.DataArray":
        """Turn an array of rows, any further ``coords``, then draws, into ArviZ's layout."""
        import xarray as xr

        shaped = np.moveaxis(values.reshape(*values.shape[:-1], *self.shape), (-2, -1), (0, 1))
        return xr.DataArray(shaped, self.samples | {ROW: np.asarray(rows)} | coords)


def moved_intercepts(
    design: Design, draws: Mapping[str, np.ndarray], sign: int
) -> dict[str, np.ndarray]:
    """Return the draws with intercepts moved to the predictors' means (1), or back (-1)."""
    moved = dict(draws)
    for term in design.terms:
        if term.means is not None and (intercept := design.intercept(term.parameter)):
            moved[intercept.label] = (
                moved[intercept.label] + sign * term.means[None] @ draws[term.label]
            )
    return moved

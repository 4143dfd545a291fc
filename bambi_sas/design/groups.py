"""Group effects, and the factors that they vary by."""

import functools
import itertools
import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bambi_sas.design import atoms, blocks, terms
from bambi_sas.design.atoms import Atom
from bambi_sas.design.blocks import Coords, Independent, Pooled, PriorBlock
from bambi_sas.design.prior import Prior
from bambi_sas.design.scales import Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula import expressions, frames
from bambi_sas.formula.expressions import Node
from bambi_sas.formula.plans import Plan, uncoded


@dataclass(frozen=True, eq=False)
class Grouping:
    """What stands right of a bar.

    Attributes
    ----------
    name : str
    nodes : tuple of Node
    is_numeric : tuple of bool
        Whether each held numbers in training.
    levels : tuple of str
        Those whose effects the draws hold.
    sizes : ndarray
        The rows that each has been learnt from. One with none counts as unseen.
    is_withheld : bool
        Whether some of its groups were left out when the fit was saved.
    adapted : tuple of str
        The levels that have been learnt, or updated, since the fit.
    """

    name: str
    nodes: tuple[Node, ...]
    is_numeric: tuple[bool, ...]
    levels: tuple[str, ...] = ()
    sizes: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_withheld: bool = False
    adapted: tuple[str, ...] = ()

    @classmethod
    def learn(cls, plan: Plan, scope: Scope) -> "Grouping":
        """Make it from the training rows."""
        nodes = tuple(scope.learnt(uncoded(part.node)) for part in plan.grouping)
        is_numeric = tuple(not frames.is_text(pd.Series(scope.value(node))) for node in nodes)
        empty = cls(plan.factor, nodes, is_numeric)
        codes, levels = empty.groups(scope)
        return empty.extended(tuple(levels), np.bincount(codes), [])

    def extended(
        self, levels: tuple[str, ...], sizes: np.ndarray, adapted: list[str]
    ) -> "Grouping":
        """Return it with more levels or rows."""
        changed = tuple(dict.fromkeys([*self.adapted, *adapted]))
        return replace(self, levels=levels, sizes=sizes, adapted=changed)

    def narrowed(self, is_kept: np.ndarray) -> "Grouping":
        """Return it with only some of its levels."""
        levels = tuple(itertools.compress(self.levels, is_kept))
        is_withheld = self.is_withheld or bool(self.sizes[~is_kept].any())
        adapted = tuple(level for level in self.adapted if level in levels)
        sizes = self.sizes[is_kept]
        return replace(self, levels=levels, sizes=sizes, is_withheld=is_withheld, adapted=adapted)

    @property
    def variables(self) -> list[str]:
        """The names in it."""
        return expressions.variables(*self.nodes)

    @property
    def fineness(self) -> tuple[bool, int]:
        """A key that sorts by the number of groups. One saved without them may have had any."""
        return self.is_withheld, len(self.levels)

    def is_in(self, scope: Scope) -> bool:
        """Say whether some rows have its columns."""
        return all(name in scope.frame for name in self.variables if name in scope.columns)

    def groups(self, scope: Scope) -> tuple[np.ndarray, list[str]]:
        """Return a code for each row, and the level that each code stands for, in order."""
        codes = np.zeros(len(scope), np.int64)
        cells: list[tuple[str, ...]] = [()]
        for node, is_numeric in zip(self.nodes, self.is_numeric, strict=True):
            own, distinct = pd.factorize(scope.values(node), sort=True)
            texts = [frames.spelling(_number(v) if is_numeric else v) for v in distinct.tolist()]
            if len(self.nodes) > 1:
                # Quotes keep the cell ("a:b", "c") apart from ("a", "b:c").
                texts = [
                    json.dumps(t, ensure_ascii=False) if ":" in t or t[0] == '"' else t
                    for t in texts
                ]
            codes, pairs = pd.factorize(codes * len(texts) + own, sort=True)
            cells = [(*cells[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
        names = np.array([":".join(cell) for cell in cells], dtype=object)
        merged, levels = pd.factorize(names)
        return merged[codes], levels.tolist()

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {level: i for i, level in enumerate(self.levels) if self.sizes[i]}

    def positions(self, levels: list[str]) -> np.ndarray:
        """Return where some levels are among its own, or -1 for those that it has not learnt."""
        return np.array([self._positions.get(level, -1) for level in levels], dtype=np.int64)

    def positions_in(self, scope: Scope) -> np.ndarray:
        """Return the `positions` of some rows' levels; just -1 if they lack its columns."""
        return self.positions(self.groups(scope)[1]) if self.is_in(scope) else np.array([-1])


def _number(value: Any) -> Any:
    """Read the 1.0 of a column that one new label has turned into text."""
    is_whole = isinstance(value, str) and value.endswith(".0") and value[:-2].lstrip("-").isdigit()
    return int(value[:-2]) if is_whole else int(value) if isinstance(value, bool) else value


@dataclass(frozen=True, eq=False, kw_only=True)
class Group(terms.Term):
    """``(x|g)``: a coefficient of each column for each group.

    Attributes
    ----------
    atoms : tuple of Atom
    grouping : Grouping
    has_own_dims : bool
        Whether its dimensions are named after its label, as they are if it has an alias.
    aliases : dict of str to str
        For the arguments of its prior.
    is_centred : bool
        Whether its effects are sampled as they are, unless its prior says otherwise.
    """

    catch_all = "group_specific"
    is_bulky = True

    atoms: tuple[Atom, ...]
    grouping: Grouping
    has_own_dims: bool = False
    aliases: dict[str, str] = field(default_factory=dict)
    is_centred: bool = False

    @property
    def width(self) -> int:
        """Its number of columns."""
        return int(np.prod([atom.width for atom in self.atoms]))

    @property
    def column_names(self) -> list[str]:
        """Those of its columns."""
        name, labels = self.plan.left if self.atoms else "Intercept", atoms.labels(self.atoms)
        return [name] if labels is None else [f"{name}[{label}]" for label in labels]

    @property
    def coords(self) -> Coords:
        """Its variable's dimensions: the groups, then any columns."""
        left = f"{self.parameter}_{self.plan.left}".removeprefix("mu_")
        factor, left = (self.label,) * 2 if self.has_own_dims else (self.grouping.name, left)
        coords = {f"{factor}__factor_dim": np.array(self.grouping.levels, dtype=str)}
        labels = atoms.labels(self.atoms)
        return coords if labels is None else coords | {f"{left}__expr_dim": labels}

    def _columns(self, scope: Scope) -> Sparse:
        return atoms.product(self.atoms, scope)

    def spread_out(self, columns: Sparse, scope: Scope) -> Sparse:
        """Return `columns` of training rows, with one for each coefficient that it has."""
        codes, levels = self.grouping.groups(scope)
        positions = self.grouping.positions(levels)[codes]
        return Sparse.indicators(positions, len(self.grouping.levels)).times(columns)

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior that follows the data's units."""
        _, spread, size = sizing.moments(self)
        # Other parameters go through exp or sinh, so a slope's whole effect must be small.
        scale = sizing.scales.tau / (spread if sizing.scales.is_location else size)
        return Prior.of("Normal", mu=0.0, sigma=terms.sd_prior(sizing, scale))

    def unscaled(self) -> Self:
        """Return it with the prior that Bambi gives under ``auto_scale=False``."""
        return replace(self, given=Prior.of("Normal", mu=0, sigma=Prior.of("HalfFlat")))

    def checked(self, prior: Any) -> Prior:
        """Return one of the user's priors, if it suits this term."""
        above = terms.require_prior(self.label, prior).hyperpriors
        if not above or (self.plan.block and not (prior.is_pooled and len(above) == 1)):
            needs = "a hyperprior on the sigma of a Normal" if self.plan.block else "a hyperprior"
            raise ValueError(
                f"The prior for {self.label!r} needs {needs}. To change only that, give it as "
                f"{self.label + '_sigma'!r}."
                + (" Independent effects, as in (x||g), take others." if above else "")
            )
        return prior

    def block(self) -> PriorBlock:
        """Return the prior of its effects, were they independent of other terms'."""
        prior, columns = self.prior, dict(list(self.coords.items())[1:])
        if not prior.is_pooled:
            return Independent(self.label, self.coords, prior, aliases=self.aliases, by_group=True)
        hint = terms.hint_of(self.default.args["sigma"])
        above = {
            key: Independent(f"{self.label}_{self.aliases.get(key, key)}", columns, value, hint)
            for key, value in prior.hyperpriors.items()
        }
        pool = np.broadcast_to(np.arange(self.width), blocks.shape_of(self.coords))
        is_centred = self.is_centred if prior.noncentered is None else not prior.noncentered
        mean = above.get("mu", prior.args.get("mu", 0.0))
        return Pooled(self.label, self.coords, above["sigma"], mean, pool, is_centred=is_centred)

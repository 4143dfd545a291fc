"""Bambi's ``hsgp()``: a Gaussian process, approximated by sines in a box around the data."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from bambi_sas.design import terms
from bambi_sas.design.blocks import Coords, Draws, PriorBlock
from bambi_sas.design.packed import Packed, Unpackable
from bambi_sas.design.prior import Prior
from bambi_sas.design.scales import Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula.expressions import Call, Node
from bambi_sas.formula.plans import Plan

# Its scale is the largest distance between two rows.
MAX_ROWS = 15_000
_COVARIANCES = ("ExpQuad", "Matern32", "Matern52")
_LENGTH = {"ell": Prior.of("InverseGamma", alpha=3, beta=2)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Process(terms.Term):
    """One process, or one for each level of ``by``. Options have the names that Bambi gives them.

    Attributes
    ----------
    middles, boxes : ndarray, shape (curves, variables)
        The centre and the half-width of each box.
    diameter : float
        The largest distance between two training rows.
    box_is_scaled : bool
        Whether ``boxes`` are in the units of the data, and so shrink with them.
    """

    is_bulky = True
    needs_rows = "the box of hsgp() gives away the most extreme rows"

    nodes: tuple[Node, ...]
    by: Node | None
    levels: tuple[Any, ...]
    m: tuple[int, ...]
    middles: np.ndarray
    boxes: np.ndarray
    diameter: float
    box_is_scaled: bool
    cov: str = "ExpQuad"
    share_cov: bool = True
    scale: bool | None = None
    iso: bool = True
    centered: bool = False

    @classmethod
    def learn(cls, parameter: str, plan: Plan, scope: Scope, weights: np.ndarray) -> Self:
        """Make it from the training rows."""
        call = scope.learnt(plan.call)
        assert isinstance(call, Call)
        by = call.keyword("by")
        options = {name: scope.value(node) for name, node in call.keywords if name != "by"}
        m, c, box = (options.pop(name, None) for name in ("m", "c", "L"))
        if len(scope) > MAX_ROWS:
            raise ValueError(f"hsgp() takes at most {MAX_ROWS:,} rows. Use s() or t2() instead")
        if m is None or (c is None) == (box is None) or options.pop("drop_first", False):
            raise ValueError("it needs m= and one of c= and L=, and has no drop_first=")
        if options.get("cov", "ExpQuad") not in _COVARIANCES:
            raise ValueError(f"its cov must be one of {', '.join(_COVARIANCES)}")
        x = np.column_stack([scope.value(node) for node in call.args]).astype(float)
        levels = tuple(scope.levels(by)) if by else ()
        parts = [x[scope.codes(by, levels) == i] for i in range(len(levels))] if by else [x]
        distances = scipy.spatial.distance.cdist
        reach = np.array([np.abs(part - part.mean(axis=0)).max(axis=0) for part in parts])
        return cls(
            parameter=parameter,
            plan=plan,
            nodes=call.args,
            by=by,
            levels=levels,
            m=tuple(np.broadcast_to(m, x.shape[1]).tolist()),
            middles=np.array([(part.min(axis=0) + part.max(axis=0)) / 2 for part in parts]),
            boxes=reach * c if box is None else np.broadcast_to(box, reach.shape).astype(float),
            diameter=max(distances(x[i : i + 500], x).max() for i in range(0, len(x), 500)),
            box_is_scaled=box is None,
            **options,
        )

    @property
    def _unit(self) -> float:
        is_scaled = self.given is None if self.scale is None else self.scale
        return self.diameter if is_scaled else 1.0

    @functools.cached_property
    def frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        """Each curve's half-widths, and its sines' frequencies as curves by sines by variables."""
        boxes = self.boxes / (self._unit if self.box_is_scaled else 1.0)
        grids = np.meshgrid(*(np.arange(1, count + 1) for count in self.m))
        return boxes, np.pi * np.column_stack([g.ravel() for g in grids]) / (2 * boxes[:, None])

    @property
    def variable(self) -> str:
        """The variable that holds its coefficients."""
        return f"{self.label}_weights"

    @property
    def coords(self) -> Coords:
        """That variable's dimensions."""
        coords = {f"{self.label}_weights_dim": np.arange(np.prod(self.m))}
        return coords | ({f"{self.label}_by": np.array(self.levels)} if self.by else {})

    def _columns(self, scope: Scope) -> Sparse:
        x = np.column_stack([scope.value(node) for node in self.nodes]).astype(float)
        curve = scope.codes(self.by, self.levels) if self.by else np.zeros(len(x), np.int64)
        boxes, frequencies = (each[curve] for each in self.frequencies)
        shifted = (x - self.middles[curve]) / self._unit + boxes
        sines = np.prod(np.sin(frequencies * shifted[:, None]) / np.sqrt(boxes[:, None]), axis=2)
        return Sparse.of(sines).times(Sparse.indicators(curve, len(self.boxes)))

    def default_prior(self, sizing: Sizing) -> dict[str, Prior]:
        """Return the prior that follows the data's units."""
        return {"sigma": Prior.of("Exponential", lam=1 / sizing.scales.tau)} | _LENGTH

    def unscaled(self) -> Self:
        """Return it with the prior that Bambi gives under ``auto_scale=False``."""
        return replace(self, default={"sigma": Prior.of("Exponential", lam=1)} | _LENGTH)

    def checked(self, prior: Any) -> dict[str, Any]:
        """Return the user's priors, if they suit this term."""
        if not isinstance(prior, dict) or set(prior) != {"sigma", "ell"}:
            raise ValueError(f"The prior for {self.label!r} must be a dict of 'sigma' and 'ell'.")
        return prior

    def block(self) -> PriorBlock:
        """Return the prior of its coefficients."""
        return Spectral(self)


@dataclass(frozen=True, eq=False)
class Spectral(PriorBlock):
    """Normal coefficients whose variances are a covariance function's spectral density."""

    term: Process

    @property
    def above(self) -> dict[str, tuple[str, Coords]]:
        """The name and dimensions of the amplitude ``sigma``, and of the length ``ell``."""
        term = self.term
        by = {} if term.share_cov else dict(list(term.coords.items())[1:])
        along = (
            {} if term.iso or len(term.m) == 1 else {f"{term.label}_var": np.arange(len(term.m))}
        )
        return {"sigma": (f"{term.label}_sigma", by), "ell": (f"{term.label}_ell", along | by)}

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        learnt = [
            pair for key, pair in self.above.items() if isinstance(self.term.prior[key], Prior)
        ]
        return dict(learnt) | {self.term.variable: self.term.coords}

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Refuse."""
        raise Unpackable(f"it has {self.term.name}")

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        priors = {name: self.term.prior[key] for key, (name, _) in self.above.items()}
        return {name: (prior, draws[name]) for name, prior in priors.items() if name in draws}

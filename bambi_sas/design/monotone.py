"""Terms that never turn back: ``s(x, monotone=)`` and brms's ``mo(x)``."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from bambi_sas.design import atoms, packed, terms
from bambi_sas.design.atoms import Atom
from bambi_sas.design.blocks import Coords, Draws, Independent, PriorBlock, shape_of
from bambi_sas.design.packed import Elements, Packed
from bambi_sas.design.prior import Prior
from bambi_sas.design.scales import Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.smooths import Smooth, Warps
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula.plans import Plan

_SIGNS = {"increasing": 1.0, "decreasing": -1.0}
# The half-width of the bend from no slope to the free one, in prior SDs of a line. A narrower one
# makes a plateau's edge too stiff to sample.
_KNEE = 1.25
# Negative slopes cost the likelihood nothing, so the prior is tighter than a free smooth's: these
# are the shares of that one's scales, for the line and for the wiggles.
_LINE, _WIGGLES = 0.55, 0.4


@dataclass(frozen=True, eq=False, kw_only=True)
class Monotone(Smooth):
    """A spline whose slopes all have one ``sign``.

    Its variable is that of a free smooth. Each of that smooth's slopes is kept, or made zero if it
    is negative, with a rounded knee between. So a straight line costs no penalty, and a plateau is
    exactly level.
    """

    is_linear = False

    sign: float = 1.0

    @classmethod
    def learn(
        cls,
        parameter: str,
        plan: Plan,
        scope: Scope,
        weights: np.ndarray,
        warps: Warps = (None, None),
    ) -> Self:
        """Make it from the training rows."""
        node = plan.call.keyword("monotone")
        direction = node and scope.value(node)
        if not isinstance(direction, str) or direction not in _SIGNS or plan.call.keyword("period"):
            raise ValueError("monotone= is 'increasing' or 'decreasing', and takes no period=")
        term = super().learn(parameter, plan, scope, weights, warps)
        if term.pools.max() < 0:
            raise ValueError("it has only two values. Write it as a plain term")
        return replace(term, sign=_SIGNS[direction])

    @functools.cached_property
    def slopes(self) -> np.ndarray:
        """Each free column's slopes, as multiples of the line's: (curves, slopes, columns)."""
        rises = np.diff(self.combinations, axis=1)
        return rises / rises[:, :, :1]

    @functools.cached_property
    def _columns_of_slopes(self) -> np.ndarray:
        return self.sign * np.linalg.inv(self.slopes)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The map from slopes to the coefficients of the splines."""
        firsts = self.combinations[:, :1] @ self._columns_of_slopes
        rises = self.sign * np.diff(self.combinations[:, :, 0])[:, None]
        return scipy.linalg.block_diag(
            *(firsts + np.tri(rises.shape[2] + 1, rises.shape[2], -1) * rises)
        )

    @property
    def linearised(self) -> np.ndarray:
        """The map from its variable to the splines, where no slope is near zero."""
        return scipy.linalg.block_diag(*self.combinations)

    @property
    def knee(self) -> float:
        """Below minus this, a free slope counts as zero; above it, as itself."""
        prior = self.prior if self.prior.is_pooled else self.default
        return _KNEE * float(np.mean(prior.args["linear_sigma"]))

    def coefficients(self, values: Any) -> Any:
        """Return the slopes, given values of its variable in NumPy or PyTensor."""
        free = scipy.linalg.block_diag(*self.slopes) @ values
        within = free.clip(-self.knee, self.knee)
        return (within + self.knee) ** 2 / (4 * self.knee) + (free - within).clip(0, np.inf)

    def _as_free(self, values: np.ndarray) -> np.ndarray:
        return self._columns_of_slopes @ self.coefficients(values).reshape(
            *self.variances.shape, -1
        )

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior that follows the data's units."""
        free = super().default_prior(sizing).args
        tau = Prior.of("HalfNormal", sigma=_WIGGLES * free["sigma"].args["sigma"])
        return Prior.of("Normal", mu=0.0, sigma=tau, linear_sigma=_LINE * free["linear_sigma"])


@dataclass(frozen=True, eq=False)
class Steps(PriorBlock):
    """Steps of one sign: their mean has a prior, and their shares of it a uniform Dirichlet.

    The shares are sampled by breaking a stick, with the log of a standard exponential for each cut.

    Attributes
    ----------
    label, coords
        Its last dimension runs over the steps.
    mean : Independent
    """

    label: str
    coords: Coords
    mean: Independent

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results."""
        return {self.label: self.coords}

    def pack(self, information: Any) -> Packed:
        """Return its packed form: the mean in the first step's place, and the cuts in the rest."""
        (mean,), shape = self.mean.pack({}).elements, shape_of(self.coords)
        cuts = {"form": packed.GAMMA, "a": 1.0, "b": 1.0, "c": 1.0, "start": 0.0, "width": 1.0}
        fields: dict[str, Any] = {
            name: np.where(np.arange(shape[-1]), cut, np.asarray(getattr(mean, name))[..., None])
            for name, cut in cuts.items()
        }
        return Packed([Elements(self.label, shape, **fields)])

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        return self.mean.top_priors(draws)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ordinal(terms.Term):
    """``mo(x)`` (Bürkner and Charpentier 2020): a step up to each level, and all of one sign.

    Its last atom is ``x``, with a column for each level. Each column of the others has its own
    steps. As in brms, the term's own name is for the mean step.
    """

    catch_all = "common"

    atoms: tuple[Atom, ...]

    @property
    def variable(self) -> str:
        """The variable that holds the steps."""
        return f"{self.label}_steps"

    @property
    def steps(self) -> int:
        """How many each curve has."""
        return self.atoms[-1].width - 1

    @property
    def _curve_coords(self) -> Coords:
        labels = atoms.labels(self.atoms[:-1])
        return {} if labels is None else {f"{self.label}_dim": labels}

    @property
    def coords(self) -> Coords:
        """Its variable's dimensions. Each step has the name of the level that it leads to."""
        return self._curve_coords | {f"{self.label}_level": np.array(self.atoms[-1].labels[1:])}

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The map from the steps to the levels' effects."""
        curves = np.prod([atom.width for atom in self.atoms[:-1]], dtype=int)
        return np.kron(np.eye(curves), np.tri(self.steps + 1, self.steps, -1))

    def _columns(self, scope: Scope) -> Sparse:
        return atoms.product(self.atoms, scope)

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior of the mean step. From end to end is like two SDs of a number."""
        factor = np.sqrt(np.mean(sizing.columns[self].values.sum(axis=1) ** 2))
        is_number = any(isinstance(atom, atoms.Numbers) for atom in self.atoms)
        sd = 2 * sizing.scales.slope_sd / self.steps / (factor if is_number else 1)
        return Prior.of("Normal", mu=0.0, sigma=sd)

    def block(self) -> Steps:
        """Return the prior of its steps."""
        mean = Independent(self.label, self._curve_coords, self.prior, terms.hint_of(self.default))
        return Steps(self.variable, self.coords, mean)

    def moved(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return steps that have moved; their total as it is, but with none of the other sign."""
        steps = (values + shifts).reshape(-1, self.steps, values.shape[-1])
        total = steps.sum(axis=1, keepdims=True)
        kept = np.maximum(steps * np.sign(total), 1e-300)
        return (total * (kept / kept.sum(axis=1, keepdims=True))).reshape(values.shape)

    def summaries(self, draws: Draws) -> dict[str, tuple[Coords, np.ndarray]]:
        """Return draws of the mean step."""
        steps = draws[self.variable]
        return {
            self.label: (
                self._curve_coords,
                steps.reshape(-1, self.steps, steps.shape[-1]).mean(axis=1),
            )
        }

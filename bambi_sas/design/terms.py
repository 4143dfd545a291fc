"""What every term does, and the simple kinds: fixed effects, offsets and constant parameters."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from bambi_sas import _messages
from bambi_sas.design import atoms, packed
from bambi_sas.design.atoms import Atom
from bambi_sas.design.blocks import Coords, Draws, Independent, PriorBlock
from bambi_sas.design.prior import Prior
from bambi_sas.design.scales import Sizing
from bambi_sas.design.scope import Scope
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula.expressions import Node
from bambi_sas.formula.plans import Plan


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """One term of a parameter's linear predictor: ``columns @ weights @ coefficients``.

    Attributes
    ----------
    parameter : str
    plan : Plan
    label : str
        Its name in the results.
    default, given : Prior, optional
        Its default prior, and the user's.
    means : ndarray, optional
        Of its columns, if the intercept's prior is on its value there.
    """

    # The name in ``priors`` that covers it, and whether its coefficients are too many to print.
    catch_all: ClassVar[str] = ""
    is_bulky: ClassVar[bool] = False
    # Whether its coefficients are its variable, or that variable's logarithm.
    is_linear: ClassVar[bool] = True
    # Why it can't be saved without its rows.
    needs_rows: ClassVar[str] = ""

    parameter: str
    plan: Plan
    label: str = ""
    default: Any = None
    given: Any = None
    means: np.ndarray | None = None

    @property
    def name(self) -> str:
        """As in the formula."""
        return self.plan.name

    @property
    def prior(self) -> Any:
        """The prior in force."""
        return self.default if self.given is None else self.given

    @property
    def variable(self) -> str:
        """The variable that holds its coefficients."""
        return self.label

    @property
    def coords(self) -> Coords:
        """That variable's dimensions."""
        return {}

    @property
    def weights(self) -> np.ndarray | None:
        """The map from coefficients to those of `columns`, unless they are the same."""
        return None

    @property
    def linearised(self) -> np.ndarray | None:
        """Roughly, the map from its variable to the coefficients of `columns`."""
        return self.weights

    @property
    def fixed(self) -> float | None:
        """Its one coefficient, if that is not learnt."""
        return None

    @property
    def smoothed(self) -> list[str]:
        """The variables along which it continues as a straight line beyond their range."""
        return []

    def columns(self, scope: Scope) -> Sparse:
        """Return its columns for any rows; for a group effect, those left of the bar."""
        try:
            found = self._columns(scope)
        except (ValueError, TypeError) as error:
            raise unusable(self.name, error) from error
        if bad := np.sum(~np.isfinite(found.values).all(axis=1)):
            raise not_finite(self.name, bad)
        return found

    @abstractmethod
    def _columns(self, scope: Scope) -> Sparse: ...

    def spread_out(self, columns: Sparse, scope: Scope) -> Sparse:
        """Return `columns` of training rows, with one for each coefficient that it has."""
        return columns

    def centred(self, columns: np.ndarray, ones: Any = 1.0) -> np.ndarray:
        """Return what the sampler's coefficients multiply, given `columns` as a dense array.

        Sums of rows work too, given the same sums of a column of ``ones``.
        """
        columns = columns if self.weights is None else columns @ self.weights
        return columns if self.means is None else columns - ones * self.means

    def coefficients(self, values: Any) -> Any:
        """Return the coefficients, given values of `variable` in NumPy or PyTensor."""
        return values

    def unbounded(self, values: np.ndarray) -> np.ndarray:
        """Return values of `variable` on the scale on which they can be `moved`."""
        return self.coefficients(values) if self.is_linear else values

    def moved(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return values of `variable` that have moved, within any prior's bounds."""
        prior = self.prior if isinstance(self.prior, Prior) else Prior.of("Flat")
        least = prior.args.get("lower", 0.0 if packed.is_positive(prior) else -np.inf)
        bounds = (np.reshape(x, (-1, 1)) for x in (least, prior.args.get("upper", np.inf)))
        return np.clip(self._shifted(values, shifts), *bounds)

    def _shifted(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return values + shifts

    @abstractmethod
    def default_prior(self, sizing: Sizing) -> Any:
        """Return the prior that follows the data's units."""

    def unscaled(self) -> Self:
        """Return it with the prior that Bambi gives under ``auto_scale=False``."""
        return self

    def checked(self, prior: Any) -> Any:
        """Return one of the user's priors, if it suits this term."""
        if require_prior(self.label, prior).hyperpriors:
            raise ValueError(
                f"The prior for {self.label!r} can't have a hyperprior. Only group effects can, "
                "and smooths on the sigma of a Normal."
            )
        return prior

    @property
    def has_sd(self) -> bool:
        """Whether its default prior has a learnt SD, which ``priors`` can name by itself."""
        return isinstance(self.default, Prior) and self.default.is_pooled

    def block(self) -> PriorBlock | None:
        """Return the prior of its coefficients, if it has any."""
        return Independent(self.label, self.coords, self.prior, hint_of(self.default))

    def summaries(self, draws: Draws) -> dict[str, tuple[Coords, np.ndarray]]:
        """Return draws of whatever describes it better than its coefficients do."""
        return {}


def unusable(name: str, error: Exception) -> ValueError:
    """Make the error for a term that can't be evaluated."""
    said = str(error).rstrip(".")
    return ValueError(said + "." if name in said else f"Can't evaluate the term {name}: {said}.")


def not_finite(name: str, rows: Any) -> ValueError:
    """Make the error for a term, such as ``log(x)`` at 0, that is undefined for some rows."""
    return ValueError(
        f"The term {name} is not finite in {_messages.rows(rows)}. Remove those rows, or "
        "transform the column another way."
    )


def require_prior(name: str, value: Any) -> Prior:
    """Return a value if it is a prior."""
    if not isinstance(value, Prior):
        raise ValueError(f"The prior for {name!r} must be a bambi.Prior, not {value!r}.")
    return value


def hint_of(default: Prior) -> tuple[Any, Any]:
    """Return a typical value and a spread, from one of our default priors."""
    if default.is_pooled:
        return 0.0, default.args["sigma"].args["sigma"]
    centre, width = default.args.get("mu", 0.5 * default.args["sigma"]), default.args["sigma"]
    return (np.exp(centre),) * 2 if default.name == "LogNormal" else (centre, width)


def sd_prior(sizing: Sizing, scale: Any, may_be_large: bool = False) -> Prior:
    """Return the default prior of the SD of a smooth or of group effects."""
    if sizing.scales.is_shape or (sizing.scales.is_location and not may_be_large):
        return Prior.of("HalfNormal", sigma=scale)
    return Prior.of("HalfStudentT", nu=3 if sizing.scales.is_location else 5, sigma=scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fixed(Term):
    """A product of columns and factors, with a coefficient for each column; or the intercept."""

    catch_all = "common"

    atoms: tuple[Atom, ...]

    @property
    def coords(self) -> Coords:
        """Its variable's dimensions."""
        labels = atoms.labels(self.atoms)
        return {} if labels is None else {f"{self.label}_dim": labels}

    def _columns(self, scope: Scope) -> Sparse:
        return atoms.product(self.atoms, scope)

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior that follows the data's units."""
        scales = sizing.scales
        if self is sizing.level:
            centre = {"mu": float(scales.centre), "sigma": sizing.level_sd}
            # A square root's mirror image would otherwise be a second mode.
            is_positive = scales.is_positive and (
                sizing.is_centred or (not self.atoms and not sizing.slopes)
            )
            if is_positive:
                return Prior.of("TruncatedNormal", **centre, lower=0)
            return Prior.of("Normal", **centre)
        if scales.is_location or scales.is_shape:
            return Prior.of("Normal", mu=0.0, sigma=sizing.slope_sds[self])
        # Heavy tails let a large true effect win.
        return Prior.of("StudentT", nu=3, mu=0.0, sigma=sizing.slope_sds[self])

    def unscaled(self) -> Self:
        """Return it with the prior that Bambi gives under ``auto_scale=False``."""
        return replace(self, given=Prior.of("Flat"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Offset(Term):
    """``offset(x)``: a column whose coefficient is 1."""

    node: Node

    @classmethod
    def learn(cls, parameter: str, plan: Plan, scope: Scope, weights: np.ndarray) -> Self:
        """Make it from the training rows."""
        if len(plan.call.args) != 1 or plan.call.keywords:
            raise ValueError("it takes one argument")
        return cls(parameter=parameter, plan=plan, node=scope.learnt(plan.call.args[0]))

    @property
    def fixed(self) -> float:
        """Its coefficient."""
        return 1.0

    def _columns(self, scope: Scope) -> Sparse:
        return Sparse.of(scope.numbers(self.node))

    def default_prior(self, sizing: Sizing) -> None:
        """Return nothing, since nothing is learnt."""

    def block(self) -> None:
        """Return nothing, since nothing is learnt."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Term):
    """A parameter with no formula. Its variable is its own value, and its prior may be a number."""

    is_positive: bool

    @property
    def name(self) -> str:
        """The parameter."""
        return self.parameter

    @property
    def fixed(self) -> float | None:
        """Its coefficient, if it has been fixed."""
        if not isinstance(self.prior, float):
            return None
        return math.log(self.prior) if self.is_positive else self.prior

    def _columns(self, scope: Scope) -> Sparse:
        return Sparse.of(np.ones(len(scope)))

    def coefficients(self, values: Any) -> Any:
        """Return its value on the scale of its usual link."""
        if not self.is_positive:
            return values
        return np.log(values) if isinstance(values, np.ndarray) else values.log()

    def _shifted(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return values * np.exp(shifts) if self.is_positive else values + shifts

    def default_prior(self, sizing: Sizing) -> Prior:
        """Return the prior that follows the data's units."""
        name = "LogNormal" if self.is_positive else "Normal"
        return Prior.of(name, mu=float(sizing.scales.centre), sigma=sizing.scales.intercept_sd)

    def checked(self, prior: Any) -> Any:
        """Return one of the user's priors or numbers, if it suits this parameter."""
        if isinstance(prior, Mapping):
            raise ValueError(f"{self.name!r} has no formula, so it takes one prior or one number.")
        if not isinstance(prior, numbers.Real):
            return super().checked(prior)
        if not math.isfinite(prior) or (self.is_positive and prior <= 0):
            raise ValueError(
                f"Can't fix {self.name!r} at {prior}. Give a number{' above 0' * self.is_positive}."
            )
        return float(prior)

    def block(self) -> PriorBlock | None:
        """Return its prior, unless it is fixed."""
        return super().block() if self.fixed is None else None

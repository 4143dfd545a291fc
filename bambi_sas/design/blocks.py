"""Blocks of priors. Each gives its PyMC form, its packed form and, for groups, a new level's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bambi import Prior

from bambi_sas.design import packed
from bambi_sas.design.packed import Elements, Packed, Unpackable
from bambi_sas.distribution.shrinkage import Shrinkage

type Coords = dict[str, np.ndarray]
# By variable: its elements, in the order of its dimensions, by draws.
type Draws = Mapping[str, np.ndarray]


def shape_of(coords: Coords) -> tuple[int, ...]:
    """Return the shape of a variable with these coordinates."""
    return tuple(len(labels) for labels in coords.values())


def _horseshoe(name: str, dims: Any, tau_nu: Any = 3, lam_nu: Any = 1) -> Any:
    overall = pm.HalfStudentT(f"{name}_tau", nu=tau_nu)
    own = pm.HalfStudentT(f"{name}_lam", nu=lam_nu, dims=dims)
    return pm.Deterministic(name, pm.Normal(f"{name}_raw", dims=dims) * overall * own, dims=dims)


def distribution_of(prior: Prior) -> Any:
    """Return what adds a prior to a PyMC model."""
    found = prior.dist or (
        _horseshoe if prior.name == "Horseshoe" else getattr(pm, prior.name, None)
    )
    is_stock = isinstance(found, type) and issubclass(found, pm.Distribution)
    if not (is_stock or prior.dist or prior.name == "Horseshoe"):
        raise ValueError(f"The prior {prior.name!r} is not one of PyMC's distributions.")
    return found


def add(name: str, prior: Prior, coords: Coords, **arguments: Any) -> Any:
    """Add a variable to the PyMC model in context; ``arguments`` replace the prior's."""
    arguments = prior.args | arguments
    # In units of its scale, so that every inference method is free of the data's.
    if prior.name in ("Normal", "StudentT") and prior.dist is None:
        arguments.setdefault("default_transform", Shrinkage())
    return distribution_of(prior)(name, dims=tuple(coords) or None, **arguments)


def hyperpriors(prior: Prior) -> dict[str, Prior]:
    """Return the arguments of a prior that are priors."""
    return {key: value for key, value in prior.args.items() if isinstance(value, Prior)}


def is_pooled(prior: Prior) -> bool:
    """Say whether a prior is a normal whose SD has a hyperprior."""
    return prior.name == "Normal" and prior.dist is None and "sigma" in hyperpriors(prior)


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """The priors of one or more terms' coefficients."""

    @property
    @abstractmethod
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""

    @abstractmethod
    def build(self, information: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Add it to the PyMC model in context, and return each term's coefficients by label."""

    @abstractmethod
    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form, or raise `Unpackable`."""

    def finish(self, draws: dict[str, np.ndarray]) -> None:
        """Turn draws of its packed form into its variables."""
        return

    def new_level(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return a new group's mean effects, and their covariance's Cholesky root, by draws."""
        raise ValueError(
            f"New groups need a Normal prior on {list(self.variables)[-1]!r}, with a learnt SD. "
            "Pass new_groups='typical' to give them no effect."
        )

    @abstractmethod
    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable, each with its elements' draws."""


@dataclass(frozen=True, eq=False)
class Independent(Block):
    """Coefficients with any one prior, whose hyperpriors vary along all but the first dimension."""

    label: str
    coords: Coords
    prior: Prior
    hint: tuple[Any, Any] = (0.0, 1.0)
    aliases: Mapping[str, str] = field(default_factory=dict)

    def _above(self) -> dict[str, "Independent"]:
        coords = {dim: labels for dim, labels in self.coords.items() if "__factor" not in dim}
        return {
            key: Independent(f"{self.label}_{self.aliases.get(key, key)}", coords, prior)
            for key, prior in hyperpriors(self.prior).items()
        }

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        above = {name: c for b in self._above().values() for name, c in b.variables.items()}
        return above | {self.label: self.coords}

    def build(self, information: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Add it to the PyMC model in context."""
        above = {key: block.build({})[block.label] for key, block in self._above().items()}
        return {self.label: add(self.label, self.prior, self.coords, **above)}

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form."""
        return Packed(
            [packed.independent(self.label, shape_of(self.coords), self.prior, self.hint)]
        )

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        above = {
            k: v for block in self._above().values() for k, v in block.top_priors(draws).items()
        }
        return above or {self.label: (self.prior, draws[self.label])}


@dataclass(frozen=True, eq=False)
class Pooled(Block):
    """Normal coefficients with learnt SDs, sampled as `Shrinkage` says.

    Attributes
    ----------
    label, coords
    sd : Independent
    mean : Independent or array_like
    pool : ndarray
        Each coefficient's element of ``sd``; or -1 if it has ``free_sd`` instead.
    free_sd : array_like
    is_centred : bool
        Whether to sample the coefficients as they are.
    """

    label: str
    coords: Coords
    sd: Independent
    mean: Any
    pool: np.ndarray
    free_sd: Any = 1.0
    is_centred: bool = False

    @property
    def _above(self) -> list[Independent]:
        return [block for block in (self.mean, self.sd) if isinstance(block, Independent)]

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        above = {name: coords for block in self._above for name, coords in block.variables.items()}
        return above | {self.label: self.coords}

    def build(self, information: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Add it to the PyMC model in context."""
        *mean, sd = (block.build({})[block.label] for block in self._above)
        own = information[self.label].reshape(shape_of(self.coords))
        variable = pm.Normal(
            self.label,
            mean[0] if mean else self.mean,
            pt.where(self.pool < 0, self.free_sd, pt.atleast_1d(sd)[self.pool]),
            dims=tuple(self.coords),
            default_transform=None if self.is_centred else Shrinkage(own),
        )
        return {self.label: variable}

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form."""
        if self.is_centred:
            raise Unpackable(f"{self.label!r} is in the centred form")
        if isinstance(self.mean, Independent):
            raise Unpackable(f"{self.label!r} has a hyperprior on its mean")
        (sd,) = self.sd.pack({}).elements
        if not sd.logged:
            raise Unpackable(f"the prior of {sd.name!r} allows negative values")
        shape, is_free = shape_of(self.coords), self.pool < 0
        own = Elements(
            self.label,
            shape,
            np.where(is_free, packed.NORMAL, packed.POOLED),
            self.mean,
            self.free_sd,
            information[self.label].reshape(shape),
            start=np.where(is_free, self.mean, 0.0),
            width=np.where(is_free, self.free_sd, 1.0),
            pool=(sd.name, self.pool),
        )
        return Packed([sd, own])

    def new_level(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return a new group's mean effects, and a root of their covariance, by draws."""
        sd, is_learnt = draws[self.sd.label], isinstance(self.mean, Independent)
        mean = draws[self.mean.label] if is_learnt else np.reshape(self.mean, (-1, 1))
        return np.broadcast_to(mean, sd.shape), np.eye(len(sd))[..., None] * sd

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        found = {k: v for block in self._above for k, v in block.top_priors(draws).items()}
        if (is_free := self.pool < 0).any():
            mean, sd = (
                np.broadcast_to(x, is_free.shape)[is_free] for x in (self.mean, self.free_sd)
            )
            found[self.label] = Prior("Normal", mu=mean, sigma=sd), draws[self.label][is_free]
        return found


@dataclass(frozen=True, eq=False)
class Correlated(Block):
    """The effects of several terms for one factor, jointly normal with an LKJ prior.

    The correlations are sampled as partial correlations, which that prior makes independent.

    Attributes
    ----------
    label : str
    members : tuple of Pooled
    names : tuple of str
        Of the columns.
    eta : float
    """

    label: str
    members: tuple[Pooled, ...]
    names: tuple[str, ...]
    eta: float

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.names), -1)

    @property
    def _coords(self) -> Coords:
        labels = [f"{self.names[j]}, {self.names[i]}" for i, j in zip(*self._pairs, strict=True)]
        return {f"{self.label}_dim": np.array(labels)}

    @property
    def _shapes(self) -> np.ndarray:
        return self.eta + (len(self.names) - 2 - self._pairs[1]) / 2

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        above = {k: v for member in self.members for k, v in member.sd.variables.items()}
        return above | {self.label: self._coords} | {m.label: m.coords for m in self.members}

    def _root(self, partials: Any) -> list[list[Any]]:
        """Return the rows of the correlations' Cholesky factor, for NumPy or PyTensor."""
        rows, pair = [], 0
        for i in range(len(self.names)):
            row, rest = [], 1 + 0 * partials[0]
            for _ in range(i):
                row.append(partials[pair] * rest)
                rest, pair = rest * (1 - partials[pair] ** 2) ** 0.5, pair + 1
            rows.append([*row, rest, *[0 * rest] * (len(self.names) - i - 1)])
        return rows

    def build(self, information: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """Add it to the PyMC model in context, in the non-centred form."""
        sd = pt.concatenate([pt.atleast_1d(m.sd.build({})[m.sd.label]) for m in self.members])
        shares = pm.Beta(f"{self.label}_raw", self._shapes, self._shapes, dims=tuple(self._coords))
        root = pt.stack([pt.stack(row) for row in self._root(2 * shares - 1)])
        pm.Deterministic(self.label, (root @ root.T)[self._pairs], dims=tuple(self._coords))
        raw = [pm.Normal(f"{m.label}_raw", dims=tuple(m.coords)) for m in self.members]
        groups = shape_of(self.members[0].coords)[0]
        effects = pt.concatenate([x.reshape((groups, -1)) for x in raw], axis=1) @ root.T * sd
        found, start = {}, 0
        for member in self.members:
            shape = shape_of(member.coords)
            own = effects[:, start : (start := start + math.prod(shape[1:]))].reshape(shape)
            found[member.label] = pm.Deterministic(
                member.label, own + member.mean, dims=tuple(member.coords)
            )
        return found

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form."""
        elements = [Elements(self.label, shape_of(self._coords), packed.PARTIAL, self._shapes)]
        for member in self.members:
            sd, own = member.pack(information).elements
            elements += [sd, Elements(own.name, own.shape, packed.JOINT, own.a)]
        effects, sds = zip(*((m.label, m.sd.label) for m in self.members), strict=True)
        return Packed(
            elements, [packed.Joint([*effects], [*sds], self.label, information[self.label])]
        )

    def finish(self, draws: dict[str, np.ndarray]) -> None:
        """Turn the partial correlations into correlations."""
        root = np.array(self._root(np.tanh(draws[self.label])))
        draws[self.label] = np.einsum("iks,jks->ijs", root, root)[self._pairs]

    def _matrices(self, draws: Draws) -> np.ndarray:
        """Return the correlation matrix of each draw."""
        matrices = np.tile(np.eye(len(self.names)), (draws[self.label].shape[1], 1, 1))
        i, j = self._pairs
        matrices[:, i, j] = matrices[:, j, i] = draws[self.label].T
        return matrices

    def new_level(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return a new group's mean effects, and their covariance's Cholesky root, by draws."""
        mean = np.concatenate([member.new_level(draws)[0] for member in self.members])
        sd = np.concatenate([draws[member.sd.label] for member in self.members])
        return mean, sd[:, None] * np.moveaxis(np.linalg.cholesky(self._matrices(draws)), 0, -1)

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        found = {k: v for member in self.members for k, v in member.sd.top_priors(draws).items()}
        # The LKJ density is a power of the determinant.
        determinant = np.linalg.det(self._matrices(draws))[None]
        return found | {self.label: (Prior("Beta", alpha=self.eta, beta=1), determinant)}

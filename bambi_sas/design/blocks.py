"""Blocks of priors. Each gives its packed form and, for groups, a new level's distribution.

``graphs/priors.py`` has their PyMC forms.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bambi_sas.design import packed
from bambi_sas.design.packed import Elements, Packed, Unpackable
from bambi_sas.design.prior import Prior

type Coords = dict[str, np.ndarray]
# By variable: its elements, in the order of its dimensions, by draws.
type Draws = Mapping[str, np.ndarray]


def shape_of(coords: Coords) -> tuple[int, ...]:
    """Return the shape of a variable with these coordinates."""
    return tuple(len(labels) for labels in coords.values())


@dataclass(frozen=True, eq=False)
class PriorBlock(ABC):
    """The priors of one or more terms' coefficients."""

    @property
    @abstractmethod
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""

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
class Independent(PriorBlock):
    """Coefficients with any one prior.

    Attributes
    ----------
    label, coords, prior
    hint : tuple
        A typical value and a spread, from which the sampler starts.
    aliases : dict of str to str
        For the arguments of its prior.
    by_group : bool
        Whether its first dimension runs over groups, along which hyperpriors don't vary.
    """

    label: str
    coords: Coords
    prior: Prior
    hint: tuple[Any, Any] = (0.0, 1.0)
    aliases: Mapping[str, str] = field(default_factory=dict)
    by_group: bool = False

    @property
    def above(self) -> dict[str, "Independent"]:
        """Its hyperpriors, by the argument that each is of."""
        coords = dict(list(self.coords.items())[int(self.by_group) :])
        return {
            key: Independent(f"{self.label}_{self.aliases.get(key, key)}", coords, prior)
            for key, prior in self.prior.hyperpriors.items()
        }

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        above = {name: c for b in self.above.values() for name, c in b.variables.items()}
        return above | {self.label: self.coords}

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form."""
        return Packed(
            [packed.independent(self.label, shape_of(self.coords), self.prior, self.hint)]
        )

    def top_priors(self, draws: Draws) -> dict[str, tuple[Prior, np.ndarray]]:
        """Return the priors that depend on no other variable."""
        above = {k: v for block in self.above.values() for k, v in block.top_priors(draws).items()}
        return above or {self.label: (self.prior, draws[self.label])}


@dataclass(frozen=True, eq=False)
class Pooled(PriorBlock):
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
            found[self.label] = Prior.of("Normal", mu=mean, sigma=sd), draws[self.label][is_free]
        return found


@dataclass(frozen=True, eq=False)
class Correlated(PriorBlock):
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
    def pairs(self) -> tuple[np.ndarray, ...]:
        """The row and the column of each correlation, in the lower triangle."""
        return np.tril_indices(len(self.names), -1)

    @property
    def coords(self) -> Coords:
        """The dimension of the correlations."""
        labels = [f"{self.names[j]}, {self.names[i]}" for i, j in zip(*self.pairs, strict=True)]
        return {f"{self.label}_dim": np.array(labels)}

    @property
    def beta_shapes(self) -> np.ndarray:
        """Of each partial correlation's beta distribution (Lewandowski et al. 2009)."""
        return self.eta + (len(self.names) - 2 - self.pairs[1]) / 2

    @property
    def variables(self) -> dict[str, Coords]:
        """Its variables in the results, in order."""
        above = {k: v for member in self.members for k, v in member.sd.variables.items()}
        return above | {self.label: self.coords} | {m.label: m.coords for m in self.members}

    def correlation_root(self, partials: Any) -> list[list[Any]]:
        """Return the rows of the correlations' Cholesky factor, for NumPy or PyTensor."""
        rows, pair = [], 0
        for i in range(len(self.names)):
            row, rest = [], 1 + 0 * partials[0]
            for _ in range(i):
                row.append(partials[pair] * rest)
                rest, pair = rest * (1 - partials[pair] ** 2) ** 0.5, pair + 1
            rows.append([*row, rest, *[0 * rest] * (len(self.names) - i - 1)])
        return rows

    def pack(self, information: Mapping[str, np.ndarray]) -> Packed:
        """Return its packed form."""
        elements = [Elements(self.label, shape_of(self.coords), packed.PARTIAL, self.beta_shapes)]
        for member in self.members:
            sd, own = member.pack(information).elements
            elements += [sd, Elements(own.name, own.shape, packed.JOINT, own.a)]
        effects, sds = zip(*((m.label, m.sd.label) for m in self.members), strict=True)
        return Packed(
            elements, [packed.Joint([*effects], [*sds], self.label, information.get(self.label))]
        )

    def finish(self, draws: dict[str, np.ndarray]) -> None:
        """Turn the partial correlations into correlations."""
        root = np.array(self.correlation_root(np.tanh(draws[self.label])))
        draws[self.label] = np.einsum("iks,jks->ijs", root, root)[self.pairs]

    def _matrices(self, draws: Draws) -> np.ndarray:
        """Return the correlation matrix of each draw."""
        matrices = np.tile(np.eye(len(self.names)), (draws[self.label].shape[1], 1, 1))
        i, j = self.pairs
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
        return found | {self.label: (Prior.of("Beta", alpha=self.eta, beta=1), determinant)}

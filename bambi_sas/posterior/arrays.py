"""Labelled arrays as plain records, since xarray is slow to import and to build."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


class Variable(NamedTuple):
    """What an ``xarray.Variable`` holds."""

    dims: tuple[str, ...]
    values: np.ndarray
    attrs: dict[str, Any] = {}  # noqa: RUF012


class Arrays(NamedTuple):
    """What an ``xarray.Dataset`` holds."""

    variables: dict[str, Variable]
    coords: dict[str, Variable]
    attrs: dict[str, Any]

    @classmethod
    def of_dataset(cls, dataset: "xr.Dataset", without: str = "") -> "Arrays":
        """Read a dataset, less any variables along the dimension ``without``."""
        variables, coords = (
            {
                str(name): Variable(tuple(map(str, x.dims)), x.to_numpy(), x.attrs)
                for name, x in part.variables.items()
                if without not in x.dims
            }
            for part in (dataset.data_vars, dataset.coords)
        )
        return cls(variables, coords, dict(dataset.attrs))

    def as_dataset(self) -> "xr.Dataset":
        """Undo `of_dataset`."""
        import xarray as xr

        return xr.Dataset(*self)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each dimension."""
        every = (self.variables | self.coords).values()
        return {dim: size for x in every for dim, size in zip(x.dims, x.values.shape, strict=True)}

    def labels(self, dim: str) -> np.ndarray:
        """Return a dimension's coordinate or, without one, its positions."""
        return self.coords[dim].values if dim in self.coords else np.arange(self.sizes[dim])

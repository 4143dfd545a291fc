"""A PyMC model as a function of one unconstrained vector, which is what a sampler moves."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace, rewrite_graph

from bambi_sas.posterior.posterior import ROW


def coefficient_variables(model: pm.Model) -> list[pt.TensorVariable]:
    """Return a PyMC model's variables, less those with a value for each row."""
    dims = model.named_vars_to_dims
    return [v for v in (*model.free_RVs, *model.deterministics) if ROW not in dims.get(v.name, ())]


class FlatModel:
    """A model's free variables, end to end.

    Attributes
    ----------
    start : ndarray, shape (size,)
    slices : dict of str to slice
        Where each variable lies.
    """

    def __init__(self, model: pm.Model) -> None:
        if model.discrete_value_vars:
            raise ValueError("A discrete prior needs inference_method='pymc'.")
        point = make_initial_point_fn(model=model, return_transformed=True)(0)
        self._model, self._position = model, pt.dvector()
        self._values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        starts = [point[value.name] for value in self._values]
        edges = np.cumsum([0, *(start.size for start in starts)]).tolist()
        self.start = np.concatenate([start.ravel() for start in starts])
        self.slices = {rv.name: slice(*edges[i : i + 2]) for i, rv in enumerate(model.free_RVs)}
        self._shaped = {
            value: self._position[where].reshape(start.shape)
            for value, start, where in zip(self._values, starts, self.slices.values(), strict=True)
        }

    def log_density(self) -> tuple[list[pt.TensorVariable], list[pt.TensorVariable]]:
        """Return a graph's input, the vector; and its output, the log density and its gradient."""
        log_p = rewrite_graph(self._model.logp(), include=("canonicalize", "stabilize"))
        joined = pt.concatenate([x.ravel() for x in (log_p, *pt.grad(log_p, self._values))])
        return [self._position], graph_replace([joined], self._shaped, strict=False)

    def variables(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model's variables, given vectors as columns; each as elements by draws."""
        kept = coefficient_variables(self._model)
        outputs = graph_replace(self._model.replace_rvs_by_values(kept), self._shaped, strict=False)
        expand = pytensor.function([self._position], outputs, mode="FAST_COMPILE")
        draws = zip(*map(expand, positions.T), strict=True)
        return {v.name: np.reshape(x, (len(x), -1)).T for v, x in zip(kept, draws, strict=True)}

    def laplace_draws(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return `variables` for draws of Laplace's approximation: a normal about the mode."""
        point = pm.find_MAP(model=self._model, progressbar=False)
        point = {value.name: point[value.name] for value in self._values}
        hessian = pm.find_hessian(point, self._model.free_RVs, self._model)
        mode = np.concatenate([np.ravel(x) for x in point.values()])
        return self.variables(rng.multivariate_normal(mode, np.linalg.inv(hessian), count).T)

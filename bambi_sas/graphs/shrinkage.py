"""A parametrisation of normal priors that samples well whether the data say much or little."""

from collections.abc import Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV


class Shrinkage(Transform):
    """Sample ``Normal(mu, sigma)`` in units of its approximate posterior standard deviation.

    With no information this is the non-centred form, and with much it is the centred form. The
    prior is the same either way.

    Parameters
    ----------
    information : array_like
        The precision that the likelihood gives each element. A fivefold error does no harm.
    """

    name = "scaled"
    ndim_supp = 0

    def __init__(self, information: Any = 0.0) -> None:
        self.information = information

    def _unit(self, sigma: TensorVariable) -> TensorVariable:
        return sigma / (1 + self.information * sigma**2) ** 0.5

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Map a coefficient to the sampler's scale."""
        return (value - inputs[-2]) / self._unit(inputs[-1])

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Map a value on the sampler's scale to the coefficient."""
        return inputs[-2] + value * self._unit(inputs[-1])

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """Return the log slope of ``backward``."""
        return pt.log(self._unit(inputs[-1])) + pt.zeros_like(value)


def narrow_start(parameters: Sequence[TensorVariable], width: float) -> None:
    """Sample the plain normal coefficients of some parameters in units of about ``width``.

    Samplers jitter each start by one unit, so this narrows the jitter. The priors don't change.
    """
    model = pm.modelcontext(None)
    with_formulas = [parameter for parameter in parameters if parameter in model.deterministics]
    upstream, free = set(ancestors(with_formulas)), set(model.free_RVs)
    for rv in model.free_RVs:
        is_plain = isinstance(rv.owner.op, NormalRV) and model.rvs_to_transforms[rv] is None
        if rv not in upstream or not is_plain:
            continue
        # Bambi finds its own offsets by name, and a hierarchical prior has its own geometry.
        if not rv.name.endswith("_offset") and free.isdisjoint(ancestors(rv.owner.inputs)):
            del model.values_to_rvs[model.rvs_to_values[rv]]
            model.create_value_var(rv, default_transform=None, transform=Shrinkage(width**-2))

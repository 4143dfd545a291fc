"""The random variable behind our PyMC distributions."""

from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param


class BentNormalRV(SymbolicRandomVariable):
    """A standard normal draw, put through ``from_score`` with the parameters."""

    from_score: Callable[..., TensorVariable]

    @classmethod
    def rv_op(cls, *parameters: Any, size: Any = None, rng: Any = None) -> TensorVariable:
        """Build the random variable."""
        tensors = [pt.as_tensor(parameter).astype("float64") for parameter in parameters]
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        inputs = [rng, size, *tensors]
        # One tensor may serve as two parameters, but an inner graph needs distinct inputs.
        inner = [tensor.type() for tensor in tensors]
        # An implicit size stays out of the inputs, or values could not broadcast beyond it.
        shape = pt.broadcast_shape(*inner) if rv_size_is_none(size) else size
        next_rng, z = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        draws = cls.from_score(z, *inner)
        return cls(inputs=[rng, size, *inner], outputs=[next_rng, draws])(*inputs)

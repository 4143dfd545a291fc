"""The sinh-arcsinh's density kernel as a PyTensor Op, on every backend."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op, graph_replace, node_rewriter
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from bambi_sas.distribution.kernel import density_and_gradients
from bambi_sas.graphs import maths
from bambi_sas.native.cache import build_id

type Tensors = Sequence[TensorVariable]


class FusedLogDensity(Op):
    """Map vectors ``y, mu, log_sigma, eps, log_delta`` to the log density and four gradients."""

    __props__ = ()
    gufunc_signature = "(n),(n),(n),(n),(n)->(n),(n),(n),(n),(n)"

    def make_node(self, *inputs: TensorVariable) -> Apply:
        """Give every output the type of ``y``."""
        return Apply(self, inputs, [inputs[0].type() for _ in range(5)])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        """Run the kernel from the C and Python backends."""
        for cell, value in zip(outputs, density_and_gradients(*inputs), strict=True):
            cell[0] = value

    def infer_shape(self, node: Apply, shapes: list[Any]) -> list[Any]:
        """Give every output the shape of ``y``."""
        return [shapes[0]] * 5

    def pullback(self, inputs: Tensors, outputs: Tensors, cotangents: Tensors) -> Tensors:
        """Read first derivatives off the kernel, and take higher ones from the plain formula."""
        if all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            return [cotangents[0] * gradient for gradient in (-outputs[1], *outputs[1:])]
        stand_ins, plain = _plain_graph(inputs)
        pairs = zip(plain, cotangents, strict=True)
        cost = sum((x * by).sum() for x, by in pairs if not isinstance(by.type, DisconnectedType))
        gradients = pt.grad(cost, stand_ins)
        return graph_replace(gradients, dict(zip(stand_ins, inputs, strict=True)))


def _plain_graph(inputs: Tensors) -> tuple[Tensors, Tensors]:
    # Fresh variables make the derivatives partial even when one input depends on another.
    stand_ins = y, mu, log_sigma, eps, log_delta = [variable.type() for variable in inputs]
    log_p = maths.log_density(y, mu, pt.exp(log_sigma), eps, pt.exp(log_delta))
    return stand_ins, [log_p, *pt.grad(log_p.sum(), stand_ins[1:])]


@register_funcify_and_cache_key(FusedLogDensity)
def _for_numba(op: FusedLogDensity, **_: Any) -> tuple[Any, str]:
    @numba_njit
    def fused_log_density(y: Any, mu: Any, log_sigma: Any, eps: Any, log_delta: Any) -> Any:
        return density_and_gradients(y, mu, log_sigma, eps, log_delta)

    return fused_log_density, build_id()


@node_rewriter([FusedLogDensity])
def _for_jax(_graph: Any, node: Apply) -> Tensors:
    stand_ins, plain = _plain_graph(node.inputs)
    return graph_replace(plain, dict(zip(stand_ins, node.inputs, strict=True)))


optdb.register("bambi_sas_plain_log_density", dfs_rewriter(_for_jax), "jax", position=0.5)


def log_density(*value_and_parameters: TensorVariable) -> TensorVariable:
    """Apply the kernel to ``y, mu, log_sigma, eps, log_delta`` of any broadcastable shapes."""
    arrays = pt.broadcast_arrays(*(pt.cast(array, "float64") for array in value_and_parameters))
    log_p = FusedLogDensity()(*(array.ravel() for array in arrays))[0]
    shaped = log_p.reshape(arrays[0].shape, ndim=arrays[0].ndim)
    return pt.specify_shape(shaped, arrays[0].type.shape)

"""PyTensor graphs as compiled routines: a family's kernels, and the density of a whole model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.link.numba.dispatch import numba_funcify

from bambi_sas.graphs import likelihood
from bambi_sas.graphs.families import inverse_link
from bambi_sas.graphs.flat import FlatModel
from bambi_sas.native import compiler, lanes, simd
from bambi_sas.native.routines import MATRIX, Routine
from bambi_sas.response.links import Link

type Graph = tuple[Sequence[pt.TensorVariable], Sequence[pt.TensorVariable]]


class _LazyGraph:
    """Stands for a graph in compiled code, and is built only if that code is not in the cache."""

    def __init__(self, build: Callable[[], Graph]) -> None:
        self.build = build

    @functools.cached_property
    def _numba_type_(self) -> Any:
        mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        function = pytensor.function(*self.build(), mode=mode, on_unused_input="ignore")
        # PyTensor's own entry point wraps this once more, and LLVM would optimise it all again.
        self.compiled = numba_funcify(function.maker.fgraph)
        return numba.typeof(self.compiled)


@functools.lru_cache(64)
def kernel(family: str, links: tuple[Link, ...], is_tail: bool) -> Routine:
    """Return a family's density or tail kernel, as ``native.lanes`` describes them."""

    def build() -> Graph:
        y, *predictors = inputs = [pt.dvector() for _ in range(1 + len(links))]
        values = [inverse_link(link)(x) for link, x in zip(links, predictors, strict=True)]
        results: tuple[Any, ...]
        if is_tail:
            results = likelihood.log_tail(family, y, values)
        else:
            results = (likelihood.log_density(family, y, values),)
        return inputs, [*results, *pt.grad(results[0].sum(), predictors)]

    parameters = lanes.parameters(len(links))
    outputs = [lanes.OUT, lanes.SIDE] if is_tail else [lanes.OUT]
    outputs += [lane + lanes.SLOPE for lane in parameters]
    lines = [
        "def entry(work, rows, gradients):",
        f"results = graph({', '.join(f'work[{at}:{at} + rows]' for at in (lanes.Y, *parameters))})",
        *(f"copy(work, {lane}, results[{i}], 0, rows)" for i, lane in enumerate(outputs)),
    ]
    function = simd.strict(compiler.defined(lines, graph=_LazyGraph(build), copy=lanes.copy))
    versions = pm.__version__, pytensor.__version__, pytensor.config.numba__fastmath
    key = repr((family, [link.name for link in links], is_tail, versions))
    return Routine(function, lanes.KERNEL, key="" if any(x.own_graph for x in links) else key)


def whole_density(model: FlatModel) -> Routine:
    """Return a PyMC model's log density as a part of a likelihood, compiled afresh."""
    graph = _LazyGraph(model.log_density)

    @simd.strict
    def add(positions: Any, results: Any) -> None:
        for draw in range(len(positions)):
            found = graph(positions[draw])[0]  # type: ignore[operator]
            for j in range(results.shape[1]):
                results[draw, j] += found[j]

    return Routine(add, (MATRIX, MATRIX), key="")

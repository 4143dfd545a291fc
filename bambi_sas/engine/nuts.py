"""Run nutpie's No-U-Turn Sampler (Hoffman and Gelman 2014) on a compiled density."""

import contextlib
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
from nutpie.compile_pymc import CompiledPyMCModel

from bambi_sas._threads import check_stop
from bambi_sas.engine.density import Density
from bambi_sas.native import routines

# For each chain, nutpie reserves this many arrays of all its draws, and fills one.
_RESERVED = 12


@dataclass(frozen=True)
class Run:
    """Each chain's coordinates, as draws by axes; and statistics, by chain and draw."""

    draws: list[np.ndarray]
    stats: dict[str, np.ndarray]

    def taken(self, positions: np.ndarray) -> "Run":
        """Return the draws at each chain's sorted ``positions``, hiding no divergence."""
        stats = {name: np.take_along_axis(x, positions, axis=1) for name, x in self.stats.items()}
        passed = np.take_along_axis(self.stats["diverging"].cumsum(axis=1), positions, axis=1)
        passed[:, -1] = self.stats["diverging"].sum(axis=1)
        stats["diverging"] = np.diff(passed, axis=1, prepend=0) > 0
        return Run([chain[own] for chain, own in zip(self.draws, positions, strict=True)], stats)

    def with_chains(self, chains: np.ndarray, other: "Run") -> "Run":
        """Return it with some chains replaced by those of another run."""
        order = np.arange(len(self.draws))
        order[chains] = len(order) + np.arange(len(chains))
        draws = self.draws + other.draws
        shared = [name for name in self.stats if name in other.stats]
        stats = {name: np.vstack([self.stats[name], other.stats[name]])[order] for name in shared}
        return Run([draws[chain] for chain in order], stats)

    def thinned(self, step: int) -> "Run":
        """Return every ``step``-th draw."""
        positions = np.arange(step - 1, len(self.draws[0]), step)
        return self if step == 1 else self.taken(np.tile(positions, (len(self.draws), 1)))

    def sample(self, most: int) -> np.ndarray:
        """Return at most so many draws, evenly spread, with the chains taking turns."""
        each = max(most // len(self.draws), 1)
        rows = np.unique(np.linspace(0, len(self.draws[0]) - 1, each).astype(int))
        rows = np.random.default_rng(0).permutation(rows)
        return np.stack([chain[rows] for chain in self.draws], axis=1).reshape(
            -1, self.draws[0].shape[1]
        )


def run(density: Density, rng: np.random.Generator, **settings: Any) -> Run:
    """Sample with nutpie's ``settings``."""
    size = density.size
    _require_room(size, settings)

    def start(chain_seed: int) -> np.ndarray:
        # Up to twice as wide as the posterior, to give R-hat something to find.
        own = np.random.default_rng(chain_seed)
        point = own.normal(size=size) * min(2.0, 8 / np.sqrt(size)) * own.uniform(0.2, 1.0)
        # The axes of a posterior that has collapsed may be far too long.
        nearer = (point * 0.1**turn for turn in range(40))
        return next((x for x in nearer if density(x)[0] > -np.inf), 0 * point)

    log_density, record = routines.for_nutpie()
    model = CompiledPyMCModel(
        dims={"z": ("element",)},
        compiled_logp_func=log_density,
        compiled_expand_func=record,
        initial_point_func=start,
        shared_data={},
        shared_var_keys={},
        user_data=density.routine.table,
        n_expanded=size,
        shape_info=(["z"], [slice(0, size)], [(size,)]),
        logp_func=density,
        expand_func=None,
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={"element": np.arange(size)},
    )
    # A blocking call would swallow Ctrl-C and pass off the draws so far as the whole run. The raw
    # trace spares a copy of the draws.
    options = {"save_warmup": False, "blocking": False, "return_raw_trace": True}
    sampler = nutpie.sample(model, seed=int(rng.integers(2**63)), **options, **settings)
    draws, stats = (
        [pyarrow.record_batch(b) for b in batches] for batches in _wait(sampler).get_arrow_trace()
    )
    kept = slice(-settings["draws"], None)
    # The rest are text or records of single events, which no file format or diagnostic wants.
    scalars = [field.name for field in stats[0].schema if pyarrow.types.is_primitive(field.type)]
    complete = [name for name in scalars if not any(chain[name].null_count for chain in stats)]
    names = [name for name in complete if name not in ("chain", "draw")]
    return Run(
        [batch["z"].flatten().to_numpy().reshape(-1, size)[kept] for batch in draws],
        {n: np.stack([s[n].to_numpy(zero_copy_only=False)[kept] for s in stats]) for n in names},
    )


def _require_room(size: int, settings: dict[str, Any]) -> None:
    """Raise `MemoryError` where nutpie would abort the interpreter, as under ``ulimit -v``."""
    shape, count = (settings["tune"] + settings["draws"], size), _RESERVED * settings["chains"]
    try:
        _ = [np.empty(shape) for _ in range(count)]
    except MemoryError:
        raise MemoryError(
            f"The sampler reserves {8e-9 * count * shape[0] * size:.0f} GB of address space for "
            f"{size:,} coefficients, though it uses a fifth of that, and this process may not have "
            "so much. Raise the limit (ulimit -v), or ask for fewer chains or draws."
        ) from None


def _wait(sampler: Any) -> Any:
    try:
        while True:
            with contextlib.suppress(TimeoutError):
                return sampler.wait(timeout=0.25)
            check_stop()
    except (KeyboardInterrupt, CancelledError):
        sampler.cancel()
        raise

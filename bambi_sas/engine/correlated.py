"""Correlated group effects, as a transform: the partially non-centred form, with matrices.

With covariance ``L L'``, information ``H`` and a likelihood of slope ``h`` at zero, a group's
effects are ``L w``, where ``w = centre + M'^-1 z``, ``centre = (M M')^-1 L' h`` and
``M M' = I + L' H L``. Under a normal likelihood ``z`` is then standard normal, however much the
data say (Tan 2021, "Use of model reparametrization to improve variational Bayes"). The gradient
passes through the Cholesky factor ``M`` by the rule of Murray (2016).

Arrays are laid out as in `stacks`.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.design.packed import Joint
from bambi_sas.engine.stacks import (
    add_by_each,
    add_by_root,
    add_product,
    add_scaled,
    add_solved,
    factorised,
)
from bambi_sas.engine.transforms import Transform
from bambi_sas.native import simd


class Effects(NamedTuple):
    """One block of correlated effects.

    Attributes
    ----------
    log_sds, firsts, strides : ndarray, shape (k,)
        Where each effect's log SD lies; its value for the first group; and the step to the next's.
    means : ndarray, shape (k,)
    partials : int
        Where the partial correlations start.
    information : ndarray, shape (k, k, groups)
        ``H``.
    slopes : ndarray, shape (1 + followed, k, groups)
        ``h``, and then how it falls with each of the shared coefficients that are ``followed``.
    followed : ndarray
    """

    log_sds: np.ndarray
    firsts: np.ndarray
    strides: np.ndarray
    means: np.ndarray
    partials: int
    information: np.ndarray
    slopes: np.ndarray
    followed: np.ndarray


def transform(
    joint: Joint, slices: dict[str, slice], means: np.ndarray, followed: np.ndarray
) -> Transform:
    """Return a block's step, given where each variable lies and every element's prior mean."""
    places = []
    for effects, sds in zip(joint.effects, joint.sds, strict=True):
        width = slices[sds].stop - slices[sds].start
        places += [(slices[sds].start + j, slices[effects].start + j, width) for j in range(width)]
    log_sds, firsts, strides = np.array(places).T
    information, slopes = np.split(np.moveaxis(joint.information, 0, -1), [len(places)])
    partials, followed = slices[joint.partials].start, followed.astype(np.int64)
    record = Effects(
        log_sds, firsts, strides, means[firsts], partials, information, slopes, followed
    )
    return Transform.of(_forward, _backward, record)


@simd.strict
def covariance_root(
    values: np.ndarray, log_sds: np.ndarray, partials: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``L``, and the length of the rest of each of its rows; both of shape (k, k)."""
    k = len(log_sds)
    root, rests = np.zeros((k, k)), np.zeros((k, k))
    for i in range(k):
        rest = math.exp(values[log_sds[i]])
        for j in range(i + 1):
            r = math.tanh(values[partials + i * (i - 1) // 2 + j]) if j < i else 1.0
            root[i, j], rests[i, j] = rest * r, rest
            rest *= math.sqrt(1.0 - r * r)
    return root, rests


@simd.strict
def through_covariance_root(
    gradient: np.ndarray,
    grad_root: np.ndarray,
    root: np.ndarray,
    rests: np.ndarray,
    log_sds: np.ndarray,
    partials: int,
) -> None:
    """Pass a gradient in ``L`` on to the log SDs and the partial correlations."""
    for i in range(len(root)):
        later = grad_root[i, i] * root[i, i]
        for j in range(i - 1, -1, -1):
            r = root[i, j] / rests[i, j] if rests[i, j] else 0.0
            change = grad_root[i, j] * rests[i, j] * (1.0 - r * r) - later * r
            gradient[partials + i * (i - 1) // 2 + j] += change
            later += grad_root[i, j] * root[i, j]
        gradient[log_sds[i]] += later


class Covariance(NamedTuple):
    """Where one block's log SDs lie, and where its partial correlations start."""

    log_sds: np.ndarray
    partials: int

    @property
    def transform(self) -> Transform:
        """The step that puts variances and covariances in their places."""
        return Transform.of(_to_covariance, _back_from_covariance, self)


@simd.strict
def _to_covariance(before: np.ndarray, after: np.ndarray, block: Covariance) -> None:
    root = covariance_root(before, block.log_sds, block.partials)[0]
    for i in range(len(root)):
        for j in range(i + 1):
            after[_entry(block, i, j)] = simd.dot(root[i], root[j])


@simd.strict
def _back_from_covariance(
    before: np.ndarray, _: np.ndarray, gradient: np.ndarray, block: Covariance
) -> None:
    root, rests = covariance_root(before, block.log_sds, block.partials)
    grad_root = np.zeros(root.shape)
    for i in range(len(root)):
        for j in range(i + 1):
            add_scaled(grad_root[i], root[j], gradient[_entry(block, i, j)])
            add_scaled(grad_root[j], root[i], gradient[_entry(block, i, j)])
            gradient[_entry(block, i, j)] = 0.0
    through_covariance_root(gradient, grad_root, root, rests, block.log_sds, block.partials)


@simd.inlined
def _entry(block: Covariance, i: int, j: int) -> int:
    return block.log_sds[i] if i == j else block.partials + i * (i - 1) // 2 + j


@simd.strict
def _standardised(
    before: np.ndarray, root: np.ndarray, inverse: np.ndarray, effects: Effects
) -> np.ndarray:
    """Return ``z``, ``h``, ``centre`` and ``w``, each (k, groups), given ``M``'s inverse."""
    work = np.zeros((5, *inverse.shape[1:]))
    z, h, centre, w, pull = work[0], work[1], work[2], work[3], work[4]
    for i in range(len(root)):
        add_scaled(h[i], effects.slopes[0, i], 1.0)
        for j, coefficient in enumerate(effects.followed):
            add_scaled(h[i], effects.slopes[1 + j, i], -before[coefficient])
    add_by_root(pull, root, h, True)
    add_solved(centre, inverse, pull)
    _gather(z, before, effects)
    add_by_each(w, inverse, z, True)
    for i in range(len(root)):
        add_scaled(w[i], centre[i], 1.0)
    return work


@simd.summing
def _forward(before: np.ndarray, after: np.ndarray, effects: Effects) -> None:
    root = covariance_root(before, effects.log_sds, effects.partials)[0]
    w = _standardised(before, root, factorised(effects.information, root)[2], effects)[3]
    deviations = np.zeros(w.shape)
    add_by_root(deviations, root, w, False)
    for i in range(len(root)):
        for g in range(w.shape[1]):
            at = np.uint64(effects.firsts[i] + g * effects.strides[i])
            after[at] = effects.means[i] + deviations[i, g]


@simd.summing
def _backward(before: np.ndarray, _: np.ndarray, gradient: np.ndarray, effects: Effects) -> float:
    root, rests = covariance_root(before, effects.log_sds, effects.partials)
    pulled, m, inverse = factorised(effects.information, root)
    known = _standardised(before, root, inverse, effects)
    z, h, centre, w, work = known[0], known[1], known[2], known[3], np.zeros(known.shape)
    grad_effects, grad_w, grad_z, grad_pull, grad_h = work[0], work[1], work[2], work[3], work[4]
    _gather(grad_effects, gradient, effects)
    add_by_root(grad_w, root, grad_effects, True)
    # The standard normal prior of w, and the log Jacobian of z.
    log_p = 0.0
    for i in range(len(root)):
        add_scaled(grad_w[i], w[i], -1.0)
        for g in range(w.shape[1]):
            log_p -= 0.5 * w[i, g] * w[i, g] + simd.log(m[i, i, g], m[i, i, g] - 1.0)
    add_by_each(grad_z, inverse, grad_w, False)
    add_by_each(grad_pull, inverse, grad_z, True)
    add_by_root(grad_h, root, grad_pull, False)
    grad_root = _through_factor(pulled, inverse, z, grad_z, centre, grad_pull)
    for i in range(len(root)):
        for g in range(w.shape[1]):
            gradient[np.uint64(effects.firsts[i] + g * effects.strides[i])] = grad_z[i, g]
        for j, coefficient in enumerate(effects.followed):
            gradient[coefficient] -= simd.dot(grad_h[i], effects.slopes[1 + j, i])
        for j in range(i + 1):
            grad_root[i, j] += simd.dot(grad_effects[i], w[j]) + simd.dot(h[i], grad_pull[j])
    through_covariance_root(gradient, grad_root, root, rests, effects.log_sds, effects.partials)
    return log_p


@simd.summing
def _through_factor(
    pulled: np.ndarray,
    inverse: np.ndarray,
    z: np.ndarray,
    grad_z: np.ndarray,
    centre: np.ndarray,
    grad_pull: np.ndarray,
) -> np.ndarray:
    """Return the part of the gradient in ``L`` that comes by way of ``M``."""
    k, groups = z.shape
    work, grad_root = np.zeros((3 * k + 2, k, groups)), np.zeros((k, k))
    # M' times the gradient in M, made symmetric.
    grad_m = work[:k]
    for i in range(k):
        for j in range(i + 1):
            for g in range(groups):
                grad_m[i, j, g] = grad_m[j, i, g] = -z[i, g] * grad_z[j, g] - (i == j)
    for i in range(k):
        first, second = work[k + i], work[2 * k + i]
        along_centre, along_pull = work[-2, i], work[-1, i]
        add_by_each(first, inverse, pulled[i], False)
        for j in range(k):
            add_product(along_centre, pulled[i, j], centre[j], 1.0)
            add_product(along_pull, pulled[i, j], grad_pull[j], 1.0)
            for n in range(k):
                add_product(second[j], first[n], grad_m[n, j], 1.0)
        for j in range(i + 1):
            grad_root[i, j] = -simd.dot(along_centre, grad_pull[j]) - simd.dot(
                along_pull, centre[j]
            )
            for n in range(j, k):
                grad_root[i, j] += simd.dot(second[n], inverse[n, j])
    return grad_root


@simd.strict
def _gather(gathered: np.ndarray, source: np.ndarray, effects: Effects) -> None:
    for i in range(len(gathered)):
        for g in range(gathered.shape[1]):
            gathered[i, g] = source[np.uint64(effects.firsts[i] + g * effects.strides[i])]

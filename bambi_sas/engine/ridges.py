"""Coordinates that straighten the ridges in the posterior of a ``track``.

A study that is short beside a drift's time scale shows only how fast that drift starts: its share
over the time scale or, if it is smooth, over that scale's square. So those ratios are sampled in
place of the time scales. The shares are sampled by stick-breaking, with their gamma variables'
total apart. Both changes keep volumes, so there is no Jacobian.
"""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.engine.transforms import Transform
from bambi_sas.native import simd


class Ridges(NamedTuple):
    """Where the logs of the four gamma variables start. Those of the two time scales follow."""

    at: int

    @property
    def transform(self) -> Transform:
        """It, as a step."""
        return Transform.of(_forward, _backward, self)


@simd.strict
def _forward(before: np.ndarray, after: np.ndarray, ridges: Ridges) -> None:
    # From the last part back, each takes a share of the rest, whose logit is its coordinate.
    at, log_rest = ridges.at, 0.0
    for part in range(3, 0, -1):
        log_rest -= np.logaddexp(0.0, before[at + part])
        log_share = before[at + part] + log_rest
        after[at + part] = before[at] + log_share
        if part < 3:
            after[at + 3 + part] += part / 2 * log_share
    after[at] += log_rest


@simd.strict
def _backward(before: np.ndarray, _: np.ndarray, gradient: np.ndarray, ridges: Ridges) -> None:
    at = ridges.at
    d_log_rest = gradient[at]
    for part in range(1, 4):
        d_log_share = gradient[at + part]
        gradient[at] += d_log_share
        if part < 3:
            d_log_share += part / 2 * gradient[at + 3 + part]
        d_log_rest += d_log_share
        gradient[at + part] = d_log_share - d_log_rest / (1.0 + math.exp(-before[at + part]))

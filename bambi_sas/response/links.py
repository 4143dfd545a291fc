"""Link functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Link:
    """A map from a parameter to its linear predictor, and its inverse.

    A link of the user's own brings its inverse's PyTensor graph too.
    """

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    own_graph: Callable[[Any], Any] | None = None

    def __reduce__(self) -> Any:
        # The stock links are told by their identity.
        if self is LINKS.get(self.name):
            return _stock, (self.name,)
        return Link, (*vars(self).values(),)


def _stock(name: str) -> Link:
    return LINKS[name]


def _same(x: Any) -> Any:
    return x


LINKS = {
    link.name: link
    for link in (
        Link("identity", _same, _same),
        Link("log", np.log, np.exp),
        Link("logit", special.logit, special.expit),
        Link("probit", special.ndtri, special.ndtr),
        Link(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda x: -np.expm1(-np.exp(x)),
        ),
        Link("inverse", lambda x: 1 / x, lambda x: 1 / x),
        Link("inverse_squared", lambda x: x**-2.0, lambda x: x**-0.5),
    )
}

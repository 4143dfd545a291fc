"""brms's ``y | se(s)``: a known standard error, which enters a predictor as an offset."""

import numpy as np

from bambi_sas import _messages
from bambi_sas.design import priors
from bambi_sas.design.design import Design
from bambi_sas.design.scope import Scope
from bambi_sas.formula.expressions import Call
from bambi_sas.formula.plans import Plan
from bambi_sas.learning import right_side
from bambi_sas.response.links import LINKS, Link
from bambi_sas.response.response import Response

_FAMILIES = ("gaussian", "t", "sinhasinh")
_NORMAL_SHAPE = {"eps": 0.0, "delta": 1.0}


def _parameter(response: Response) -> str:
    return "se" if response.adds_sigma else "sigma"


def added(
    response: Response, sides: dict[str, list[Plan]], links: dict[str, Link]
) -> tuple[dict[str, list[Plan]], dict[str, Link]]:
    """Return the right sides and the links, with those of any known error."""
    if (error := response.known_error) is None:
        return sides, links
    if response.family not in _FAMILIES or links["sigma"] is not LINKS["log"]:
        raise ValueError(
            f"se({error}) needs the family 'gaussian', 't' or 'sinhasinh', and sigma's log link."
        )
    if (name := _parameter(response)) in sides:
        raise ValueError(
            f"se({error}) is all of sigma, which then takes no formula. To add a learnt sigma to "
            f"it, write se({error}, sigma=True)."
        )
    offset = right_side.parse(f"0 + offset(np.log({error}))")
    return sides | {name: offset}, links | {name: LINKS["log"]}


def check(response: Response, sides: dict[str, list[Plan]], scope: Scope) -> None:
    """Refuse a standard error that is not above zero."""
    if response.known_error is not None:
        (logarithm,) = sides[_parameter(response)][0].call.args
        assert isinstance(logarithm, Call)
        if count := np.sum(~(scope.numbers(scope.learnt(logarithm.args[0])) > 0)):
            raise ValueError(
                f"The standard error {response.known_error} is not above 0 in "
                f"{_messages.rows(count)}. Correct or remove them."
            )


def with_normal_shape(design: Design) -> Design:
    """Fix a sinh-arcsinh at the normal, whose scale is a standard error, unless it has formulas."""
    if design.response.known_error is None:
        return design
    fixed = {name: value for name, value in _NORMAL_SHAPE.items() if name in design.constants}
    return priors.with_priors(design, fixed)

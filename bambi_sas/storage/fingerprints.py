"""Values by which to tell whether the user's own functions are still those of the fit."""

import numpy as np
import pandas as pd

from bambi_sas.design.design import Design
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import Call
from bambi_sas.response.links import LINKS

_POINTS = np.linspace(-2.1, 2.3, 21)


def of(design: Design) -> dict[str, np.ndarray]:
    """Return what each of them gives on rows that are made up from the columns' landmarks."""
    choices = {n: c.levels or c.marks for n, c in design.columns.items() if not c.is_only_group}
    made_up = {n: pd.Index(x)[np.arange(len(_POINTS)) % len(x)] for n, x in choices.items()}
    frame, response = pd.DataFrame(made_up, index=range(len(_POINTS))), design.response
    found: dict[str, np.ndarray] = {}
    scope = design.scope(frame)
    with np.errstate(all="ignore"):
        for term in design.terms:
            for part in term.plan.parts + term.plan.grouping:
                for node in expressions.walk(part.node):
                    if isinstance(node, Call) and node.function in design.names:
                        values = np.asarray(scope.value(scope.learnt(node))).ravel()
                        is_numeric = values.dtype.kind in "biuf"
                        numbers = values if is_numeric else pd.factorize(values, sort=True)[0]
                        found[part.name] = np.append(found.get(part.name, []), numbers)
        if response.own:
            found[f"{response.helper}()"] = response.own.inverse(
                _POINTS, *response.arguments(frame)
            )
        own_links = [link for link in design.links.values() if link.name not in LINKS]
        found |= {f"the link {link.name}": link.inverse(_POINTS) for link in own_links}
    return found


def changed(design: Design, saved: dict[str, np.ndarray]) -> list[str]:
    """Return those that give other values now."""
    now = of(design) if saved else {}

    def is_same(x: np.ndarray, y: np.ndarray) -> bool:
        return np.shape(x) == y.shape and np.allclose(x, y, rtol=1e-8, atol=0, equal_nan=True)

    return [name for name, values in saved.items() if not is_same(now[name], values)]

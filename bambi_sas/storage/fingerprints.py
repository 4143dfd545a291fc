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
    made_up = {
        name: pd.Index(column.levels or column.marks)[
            np.arange(len(_POINTS)) % len(column.levels or column.marks)
        ]
        for name, column in design.columns.items()
        if not column.is_only_group
    }
    frame, response = pd.DataFrame(made_up, index=range(len(_POINTS))), design.response
    found: dict[str, np.ndarray] = {}
    scope = design.scope(frame)
    with np.errstate(all="ignore"):
        for term in design.terms:
            for part in term.plan.parts + term.plan.grouping:
                for node in expressions.walk(part.node):
                    if isinstance(node, Call) and node.function in design.names:
                        values = np.asarray(scope.value(scope.learnt(node))).ravel()
                        numbers = (
                            values
                            if values.dtype.kind in "biuf"
                            else pd.factorize(values, sort=True)[0]
                        )
                        found[part.name] = np.append(found.get(part.name, []), numbers)
        if response.own:
            found[f"{response.helper}()"] = response.own.inverse(
                _POINTS, *response.arguments(frame)
            )
        found |= {
            f"the link {x.name}": x.inverse(_POINTS)
            for x in design.links.values()
            if x.name not in LINKS
        }
    return found


def changed(design: Design, saved: dict[str, np.ndarray]) -> list[str]:
    """Return those that give other values now."""
    now = of(design) if saved else {}
    return [
        name
        for name, x in saved.items()
        if np.shape(now[name]) != x.shape or not np.allclose(now[name], x, 1e-8, 0, True)
    ]

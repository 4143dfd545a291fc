"""`Fit.hypothesis`: arithmetic on the summary's names, which is parsed and never run as code."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.design import readable
from bambi_sas.formula import expressions, text
from bambi_sas.formula.expressions import Call
from bambi_sas.formula.namespace import FUNCTIONS
from bambi_sas.native import order
from bambi_sas.posterior import quantities, tables
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.workflow import coefficients

_COMPARISONS = ("<", "<=", ">", ">=", "==")


def table(posterior: Posterior, hypotheses: str | Iterable[str], ci_prob: float) -> pd.DataFrame:
    """Return a row for each hypothesis."""
    probs = np.r_[0.5, quantities.interval(ci_prob)]
    texts: list[Any] = list(hypotheses) if pd.api.types.is_list_like(hypotheses) else [hypotheses]
    if not texts or not all(isinstance(each, str) for each in texts):
        raise ValueError(f"A hypothesis is text, such as 'a - b > 0', not {hypotheses!r}.")
    rows = [[each, *_summary(posterior, each, probs)] for each in texts]
    return pd.DataFrame(rows, columns=["hypothesis", *tables.SUMMARY, "probability"])


def _summary(posterior: Posterior, hypothesis: str, probs: np.ndarray) -> list[float]:
    """Return the quantiles of the left side less the right, and the chance that it is true."""
    named = [name for name in posterior.draws if readable(name) in hypothesis]
    draws = dict(zip(*coefficients.elements(posterior, named), strict=True))
    node = expressions.read(_spelt(hypothesis, draws))[1]
    for name in (name for name in expressions.variables(node) if name not in draws):
        known = coefficients.elements(posterior, posterior.draws)[0]
        raise _messages.unknown("name", name, known, "Spell it as summary() does.")
    for part in expressions.walk(node):
        if isinstance(part, Call) and part.function not in FUNCTIONS:
            raise _messages.unknown("function", part.function, filter(str.isalnum, FUNCTIONS))

    def value(part: expressions.Node) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(expressions.evaluate(part, draws))
            is_defined = found.shape == posterior.shape and np.isfinite(found).all()
        except TypeError:
            is_defined = False
        if not is_defined:
            raise ValueError(
                f"{hypothesis!r} does not give a number for every draw. It needs a name from "
                "summary(), and arithmetic that is defined wherever the draws lie."
            )
        return found.ravel()

    if isinstance(node, Call) and node.function in _COMPARISONS:
        # Under a continuous prior, an equality has no chance to report.
        chance = np.nan if node.function == "==" else value(node).mean()
        return [*order.quantiles(value(Call("-", node.args))[None], probs)[0], chance]
    if (found := value(node)).dtype == bool:
        return [np.nan, np.nan, np.nan, found.mean()]
    return [*order.quantiles(found[None], probs)[0], np.nan]


def _spelt(hypothesis: str, labels: Iterable[str]) -> str:
    """Put backticks around labels, such as ``1|site_sigma``; of two that overlap, the longer."""
    present = sorted((label for label in labels if label in hypothesis), key=len, reverse=True)
    # The last is for a level that doesn't exist, which is then reported as an unknown name.
    names = "|".join([*map(re.escape, present), r"[^\W\d][\w.:|]*\[[^\]]*\]"])

    def spelling(token: re.Match[str]) -> str:
        return text.quote(token[1]) if token[1] else "==" if token[0] == "=" else token[0]

    return re.sub(rf"{text.QUOTED}|(?<![\w.])({names})(?![\w.:|\[])|[<>=!]?=", spelling, hypothesis)

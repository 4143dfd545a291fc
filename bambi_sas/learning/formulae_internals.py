"""All use of formulae's internals: its grammar, its contrasts, and how format 1 read formulas."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulae import expr as expr
from formulae import terms, transforms
from formulae.categorical import ENCODINGS, Sum, Treatment
from formulae.contrasts import pick_contrasts
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver
from formulae.scanner import ScanError, Scanner
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyVariable

from bambi_sas.formula.expressions import Call, Name, Node, Value, function_of
from bambi_sas.formula.plans import Part, Plan

CONTRASTS = dict(ENCODINGS)
_CODERS: dict[str, Any] = {
    "C": lambda contrast=None, levels=None, ref=None: (contrast or Treatment(ref), levels),
    "S": lambda omit=None, levels=None: (Sum(omit), levels),
    "T": lambda ref=None, levels=None: (Treatment(ref), levels),
}


def syntax_tree(text: str) -> Any:
    """Return formulae's tree of a right side, or raise `SyntaxError`."""
    try:
        parser = Parser(Scanner(text).scan(add_intercept=False))
        tree = parser.parse()
    except (ScanError, ParseError, IndexError) as error:
        raise SyntaxError(str(error)) from None
    # formulae would ignore whatever is left over.
    if not parser.at_end():
        raise SyntaxError(f"unexpected {parser.peek().lexeme!r}")
    return tree


def codings(factors: dict[Any, list[Any]]) -> dict[Any, list[dict[Any, bool]]]:
    """Return, for each product of factors, the products that add what the earlier ones lack."""
    return pick_contrasts(factors)


def contrasts(function: str, args: Any, keywords: Any, levels: list[Any], is_full: bool) -> Any:
    """Return the levels, matrix and labels that ``C``, ``S`` or ``T`` give with these arguments."""
    coder, chosen = _CODERS[function](*args, **keywords)
    if chosen is not None and set(chosen) != set(levels):
        raise ValueError(f"levels= must list the levels in the data, {levels}")
    coder = coder() if callable(coder) else coder
    levels = list(levels if chosen is None else chosen)
    try:
        coded = (coder.code_with_intercept if is_full else coder.code_without_intercept)(levels)
    except (ValueError, AttributeError):
        raise ValueError(
            f"it needs a contrast such as Sum, or one of the levels {levels}"
        ) from None
    return levels, coded.matrix, coded.labels


def registered(name: str) -> Any:
    """Return a stateful transform that the user has registered with formulae, or None."""
    found = transforms.TRANSFORMS.get(name)
    return None if getattr(found, "__module__", "").startswith(("formulae", "bambi.")) else found


def format_1_terms(text: str) -> list[Plan]:
    """Return a right side's terms as formulae resolves them, faults and all."""
    resolved = Resolver(Parser(Scanner(text).scan()).parse()).resolve()
    found = (resolved if isinstance(resolved, terms.Model) else terms.Model(resolved)).terms
    return [
        Plan(_parts(term.expr), _parts(term.factor))
        if isinstance(term, terms.GroupSpecificTerm)
        else Plan(_parts(term))
        for term in found
    ]


def _parts(term: Any) -> tuple[Part, ...]:
    components = getattr(term, "components", [])
    return tuple(
        Part(c.name, Name(c.name) if isinstance(c, terms.Variable) else _node(c.call))
        for c in components
    )


def _node(lazy: Any) -> Node:
    if isinstance(lazy, LazyCall):
        keywords = tuple((name, _node(value)) for name, value in lazy.kwargs.items())
        return Call(
            lazy.callee.replace("standardize", "scale"), tuple(map(_node, lazy.args)), keywords
        )
    if isinstance(lazy, LazyOperator):
        # NumPy took the sum of two comparisons for "or".
        operands = tuple(map(_node, lazy.args))
        is_logic = all(
            function_of(node) in ("<", "<=", ">", ">=", "==", "!=", "|") for node in operands
        )
        return Call(
            "|" if is_logic and lazy.symbol == "+" and operands[1:] else lazy.symbol, operands
        )
    return Name(lazy.name) if isinstance(lazy, LazyVariable) else Value(lazy.value)


def format_1_codings(plans: list[Plan], is_factor: Callable[[Part], bool]) -> Iterator[Plan]:
    """Yield the terms with the codings that formulae gives them, and any that it adds."""
    parts = {part.name: part for plan in plans for part in plan.parts}
    frame = pd.DataFrame(
        {n: ["a", "b"] if is_factor(part) else np.arange(2.0) for n, part in parts.items()},
        index=[0, 1],
    )
    common = [plan for plan in plans if not plan.grouping]
    model = terms.Model(
        *(
            terms.Term(*(terms.Variable(p.name) for p in plan.parts))
            if plan.parts
            else terms.Intercept()
            for plan in common
        )
    )
    model.eval(frame, None)
    for term in {term.name: term for term in model.terms}.values():
        own = getattr(term, "components", [])
        yield Plan(
            tuple(parts[c.name] for c in own), full=tuple(bool(c.spans_intercept) for c in own)
        )
    for plan in {plan.name: plan for plan in plans if plan.grouping}.values():
        has_intercept = any(other.factor == plan.factor and not other.parts for other in plans)
        yield Plan(plan.parts, plan.grouping, full=(not has_intercept,) * len(plan.parts))

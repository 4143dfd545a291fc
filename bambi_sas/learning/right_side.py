"""Read the right side of a formula as R would, or refuse it.

formulae parses the operators and Python what is inside each call. The sets of terms are worked out
here, because formulae's own algebra loses, keeps or doubles some that R does not.
"""

import itertools
import re
from dataclasses import replace
from typing import Any

from bambi_sas.design import serial
from bambi_sas.formula import expressions
from bambi_sas.formula.expressions import STRING, Call, Name, function_of
from bambi_sas.formula.plans import OWN_BLOCK, Part, Plan
from bambi_sas.formula.text import NAME, QUOTED, unquote
from bambi_sas.learning import formulae_internals
from bambi_sas.learning.coding import KINDS
from bambi_sas.learning.formulae_internals import expr

# Stands, among the terms of a sum, for "no intercept".
_NONE = Plan(block="0")
# The label that stands for the empty one of (x||g).
_APART = "apart"
_MOST_TERMS = 2000
_HINTS = (
    "Write a power as I(x**2), a group effect as (1|group), and put backticks around a name with "
    "spaces or symbols."
)
_KEYWORDS = {"s": {"k", "by", "period", "monotone"}, "t2": {"k", "by"}}
_SMOOTHS = (
    "A smooth is a term of its own, written s(x), s(x, k=10), s(x, by=column) for a curve for each "
    "level or a varying coefficient, s(x, period=365) for a cycle (mgcv's bs='cc'), "
    "s(x, monotone='increasing'), or t2(x, z) for a surface. For mgcv's bs='re', write (1|group); "
    "for a curve for each group, (bs(x, df=4)|group)."
)


class _Refusal(Exception):
    pass


def parse(text: str) -> list[Plan]:
    """Return a right side's terms, without evaluating any of it: common ones, then groups'."""
    parts: dict[str, Part] = {}
    try:
        skeleton = _skeleton(text, parts).replace("||", f"| {_APART} |").replace("^", "**")
        plans = _with_intercept(_expand(formulae_internals.syntax_tree(skeleton), parts))
    except (SyntaxError, RecursionError) as error:
        said = re.sub(r"v\d+", lambda key: parts[key[0]].name, str(error))
        raise ValueError(f"Can't read the formula '~ {text}': {said}. {_HINTS}") from None
    except _Refusal as error:
        raise ValueError(f"Can't use the formula '~ {text}': {error}") from None
    if not plans:
        raise ValueError(f"The formula '~ {text}' has no terms. For a constant, write '~ 1'.")
    for plan in plans:
        _check_whole_terms(plan)
    _require_each_effect_once(plans, text)
    return sorted(plans, key=lambda plan: (bool(plan.grouping), plan.function == "hsgp"))


def _require_each_effect_once(plans: list[Plan], text: str) -> None:
    seen = set()
    for plan in plans:
        if (key := _key(replace(plan, block=""))) in seen:
            g = plan.factor
            raise ValueError(
                f"The formula '~ {text}' has the group effect {plan.name} twice. Each bracket has "
                f"an intercept unless it starts with '0 +'. Write (x|{g}) for an intercept and a "
                f"slope that are correlated, or (1|{g}) + (0 + x|{g}) for independent ones."
            )
        seen.add(key)


def _skeleton(text: str, parts: dict[str, Part]) -> str:
    """Replace each name or call by a placeholder, which is the same for the same meaning."""
    pieces, at = [], 0
    while found := re.compile(rf"(?:{NAME.pattern})(\s*\()?|\{{").search(text, at):
        pieces.append(text[at : found.start()])
        at = found.end()
        if found[0].endswith(("(", "{")):
            depth = 1
            while depth and (token := re.compile(rf"{STRING}|{QUOTED}|[(){{}}]").search(text, at)):
                depth, at = depth + (token[0] in "({") - (token[0] in ")}"), token.end()
            source = text[found.start() : at]
            part = Part(*expressions.read(f"I({source[1:-1]})" if found[0] == "{" else source))
        else:
            part = Part(unquote(found[0]), Name(unquote(found[0])))
        key = next((key for key in parts if parts[key].node == part.node), f"v{len(parts)}")
        parts.setdefault(key, part)
        pieces.append(f" {key} ")
    return "".join([*pieces, text[at:]])


def _key(plan: Plan) -> Any:
    return frozenset(plan.parts), frozenset(plan.grouping), plan.block


def _distinct(plans: list[Plan]) -> list[Plan]:
    found: dict[Any, Plan] = {}
    for plan in plans:
        found.setdefault(_key(plan), plan)
    if len(found) > _MOST_TERMS:
        raise _Refusal(f"it has more than {_MOST_TERMS:,} terms. Take out some interactions.")
    return list(found.values())


def _with_intercept(plans: list[Plan]) -> list[Plan]:
    """Put the intercept first, unless the last word on it is no."""
    words = [plan for plan in (Plan(), *plans) if plan in (Plan(), _NONE)]
    return _distinct(
        words[-1:] * (words[-1] != _NONE) + [plan for plan in plans if plan not in words]
    )


def _expand(node: Any, parts: dict[str, Part]) -> list[Plan]:
    def expand(inner: Any) -> list[Plan]:
        return _expand(inner, parts)

    operator = node.operator.lexeme if isinstance(node, expr.Binary | expr.Unary) else ""
    if isinstance(node, expr.Grouping):
        return (
            _group_effects(node.expression, parts)
            if _is_bar(node.expression)
            else expand(node.expression)
        )
    if isinstance(node, expr.Variable) and not node.level:
        return [Plan((parts[node.name.lexeme],))]
    if isinstance(node, expr.Literal):
        if node.value not in (0, 1):
            raise _Refusal(
                f"{node.value!r} is not a term. Write arithmetic inside I(), as in I(2 * x)."
            )
        return [Plan() if node.value else _NONE]
    if operator in ("+", "-"):
        left, right = expand(node.left) if isinstance(node, expr.Binary) else [], expand(node.right)
        if operator == "+":
            return left + right
        if isinstance(node, expr.Unary) and right not in ([Plan()], [_NONE]):
            raise _Refusal("a leading minus only removes the intercept. To negate x, write I(-x).")
        flipped = {Plan(): _NONE, _NONE: Plan()}
        gone = {_key(plan)[:2] for plan in right}
        kept = [plan for plan in left if _key(plan)[:2] not in gone]
        return kept + [flipped[plan] for plan in right if plan in flipped]
    if operator == "|":
        raise _Refusal("a group effect needs brackets around it, as in x + (1|group).")
    if operator not in ("*", ":", "/", "**"):
        raise SyntaxError(f"write {operator!r} inside I()" if operator else "a term is malformed")
    left = _plain(expand(node.left))
    if operator == "**":
        return _power(left, node.right)
    right = _plain(expand(node.right))
    if operator == "/":
        return left + _crossed([Plan(tuple(part for plan in left for part in plan.parts))], right)
    return (left + right) * (operator == "*") + _crossed(left, right)


def _plain(plans: list[Plan]) -> list[Plan]:
    if any(plan.grouping or not plan.parts for plan in plans):
        raise _Refusal(
            "numbers and group effects can only be added. Write arithmetic inside I(), as in "
            "I(1 / x)."
        )
    return _distinct(plans)


def _crossed(left: list[Plan], right: list[Plan]) -> list[Plan]:
    return _distinct(
        [Plan(tuple(dict.fromkeys(a.parts + b.parts))) for a, b in itertools.product(left, right)]
    )


def _power(plans: list[Plan], exponent: Any) -> list[Plan]:
    order = exponent.value if isinstance(exponent, expr.Literal) else None
    if len(plans) < 2 or not isinstance(order, int) or order < 1:
        raise _Refusal(
            "outside a call, a power crosses the terms of a sum. For the square of x, write "
            "I(x**2)."
        )
    crossed = plans
    for _ in range(min(order, len(plans)) - 1):
        crossed = _distinct(crossed + _crossed(crossed, plans))
    return crossed


def _is_bar(node: Any) -> bool:
    return isinstance(node, expr.Binary) and node.operator.lexeme == "|"


def _group_effects(node: Any, parts: dict[str, Part]) -> list[Plan]:
    left, block = node.left, None
    if _is_bar(left):
        left, block = left.left, _label(left.right, parts)
    effects, factors = _with_intercept(_expand(left, parts)), _plain(_expand(node.right, parts))
    if not effects or any(plan.grouping for plan in effects):
        raise _Refusal(
            "left of a bar stand an intercept or slopes, as in (1|group) or (0 + x|group)."
        )
    # With no label, the effects within one pair of brackets are correlated, as in lme4.
    own = OWN_BLOCK + "+".join(effect.left for effect in effects) if effects != [Plan()] else ""
    return [
        Plan(
            effect.parts,
            tuple(map(_without_gr, factor.parts)),
            # (x|p|a/b) has a block for each of its two factors.
            own if block is None else block and block + "'" * index,
        )
        for effect in effects
        for index, factor in enumerate(factors)
    ]


def _label(node: Any, parts: dict[str, Part]) -> str:
    """Return the ``p`` of ``(x|p|g)``."""
    if isinstance(node, expr.Literal):
        return f"#{node.value}"
    if not isinstance(node, expr.Variable):
        raise _Refusal("the p of (x|p|g) is one label, which joins correlated effects.")
    return "" if node.name.lexeme == _APART else parts[node.name.lexeme].name


def _without_gr(part: Part) -> Part:
    match part.node:
        case Call("gr", (Name(name),), ()):
            return Part(name, Name(name))
    return part


def _check_whole_terms(plan: Plan) -> None:
    for part in plan.parts + plan.grouping:
        for node in expressions.walk(part.node):
            function = function_of(node)
            is_misplaced = function in (*KINDS, *serial.KINDS) and not (
                node is part.node and plan.function
            )
            if function in ("te", "ti"):
                raise ValueError(
                    f"Can't use {part.name}. For a surface, write t2(x, z), which includes the "
                    "curve of each variable: leave out s(x) and s(z)."
                )
            if is_misplaced and function in _KEYWORDS:
                raise ValueError(f"Can't use {part.name} in {plan.name}. {_SMOOTHS}")
            if is_misplaced:
                raise ValueError(f"Can't use {plan.name}: {function}() is a term of its own.")
    if ordered := [node for node in plan.nodes if function_of(node) == "mo"]:
        call = plan.ordered
        is_plain = call and len(call.args) == 1 and isinstance(call.args[0], Name)
        if not (call and is_plain) or call.keywords or plan.grouping or ordered[1:]:
            raise ValueError(
                f"Can't use {plan.name}. mo() takes one column, and stands alone or in a product "
                "with other columns, as in mo(x):f, but not in a group effect or with another mo()."
            )
    if plan.function in _KEYWORDS:
        count, names = 1 if plan.function == "s" else 2, {name for name, _ in plan.call.keywords}
        if not count <= len(plan.call.args) <= 2 or names - _KEYWORDS[plan.function]:
            raise ValueError(f"Can't use {plan.name}. {_SMOOTHS}")

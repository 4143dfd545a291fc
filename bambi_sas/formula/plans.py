"""The terms that a formula asks for, before anything is learnt from rows."""

from dataclasses import dataclass

from bambi_sas.formula.expressions import Call, Node, function_of, variables, walk

FACTOR_CALLS = ("C", "S", "T")
# What starts the label that the effects of (x|g) get, since the user has given them none.
OWN_BLOCK = "\N{DEGREE SIGN}"


@dataclass(frozen=True)
class Part:
    """A column or a call."""

    name: str
    node: Node


@dataclass(frozen=True)
class Plan:
    """One term.

    Attributes
    ----------
    parts : tuple of Part
        What is multiplied together; none for an intercept.
    grouping : tuple of Part
        What stands right of a group effect's bar.
    block : str
        Effects with one such label are correlated: the ``p`` of ``(x|p|g)``, or see `OWN_BLOCK`.
    full : tuple of bool, optional
        Once the terms have been coded: whether each part, if a factor, has a column for each level.
    """

    parts: tuple[Part, ...] = ()
    grouping: tuple[Part, ...] = ()
    block: str = ""
    full: tuple[bool, ...] | None = None

    @property
    def left(self) -> str:
        """The name of its product."""
        return ":".join(part.name for part in self.parts) or ("1" if self.grouping else "Intercept")

    @property
    def factor(self) -> str:
        """The name of its grouping."""
        return ":".join(part.name for part in self.grouping)

    @property
    def name(self) -> str:
        """Its name, as Bambi would give it."""
        return f"{self.left}|{self.factor}" if self.grouping else self.left

    @property
    def nodes(self) -> list[Node]:
        """Every expression in it, on both sides of any bar, and all within those."""
        return [node for part in self.parts + self.grouping for node in walk(part.node)]

    @property
    def variables(self) -> list[str]:
        """The names left of any bar."""
        return variables(*(part.node for part in self.parts))

    @property
    def function(self) -> str:
        """The function that it calls, if it is one call and nothing more."""
        return function_of(self.parts[0].node) if len(self.parts) == 1 and not self.grouping else ""

    @property
    def call(self) -> Call:
        """That call."""
        assert isinstance(self.parts[0].node, Call)
        return self.parts[0].node

    @property
    def ordered(self) -> Call | None:
        """Its ``mo()``, if one of its parts is that."""
        calls = (part.node for part in self.parts if isinstance(part.node, Call))
        return next((call for call in calls if call.function == "mo"), None)


def uncoded(node: Node) -> Node:
    """Return the ``x`` of ``C(x)`` and its kin, or any other node as it is."""
    while isinstance(node, Call) and node.function in FACTOR_CALLS and node.args:
        node = node.args[0]
    return node

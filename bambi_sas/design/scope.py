"""Evaluate a formula's expressions on some rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas.design.columns import Column
from bambi_sas.design.stateful import LEARNERS, Foreign
from bambi_sas.formula import namespace
from bambi_sas.formula.expressions import Call, Name, Node, Value
from bambi_sas.formula.plans import uncoded


@dataclass(frozen=True)
class Scope:
    """Rows in plain form, what is known of their ``columns``, and the user's own ``names``."""

    frame: pd.DataFrame
    columns: Mapping[str, Column]
    names: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Any) -> "Scope":
        return replace(self, frame=self.frame.iloc[rows])

    def value(self, node: Node) -> Any:
        """Return what an expression comes to."""
        match node:
            case Value(value):
                return value
            case Name(name) if name in self.columns:
                values, column = self.frame[name], self.columns[name]
                if not column.is_factor:
                    return pd.Series(values.to_numpy(float), name=name)
                is_code = values.dtype == bool and not column.is_category
                return pd.Series(values.to_numpy(int) if is_code else values.array, name=name)
            case Name(name):
                return self.names[name] if name in self.names else namespace.CONSTANTS[name]
        function = node.state or self.names.get(node.function) or namespace.FUNCTIONS[node.function]
        return self.apply(function, node)

    def values(self, node: Node) -> Any:
        """Return what an expression comes to as one array; for a plain column, quickly."""
        if isinstance(node, Name) and node.name in self.columns:
            if (column := self.frame[node.name]).dtype == "str":
                return column.array
            if not self.columns[node.name].is_factor:
                return column.to_numpy(float)
        return pd.Series(self.value(node))

    def apply(self, function: Any, call: Call) -> Any:
        """Return what any function gives for a call's arguments."""
        keywords = {name: self.value(node) for name, node in call.keywords}
        with np.errstate(all="ignore"):
            return function(*map(self.value, call.args), **keywords)

    def learnt(self, node: Node) -> Node:
        """Return an expression whose stateful functions have learnt from these rows."""
        if not isinstance(node, Call) or node.state is not None:
            return node
        keywords = tuple((name, self.learnt(value)) for name, value in node.keywords)
        call = Call(node.function, tuple(map(self.learnt, node.args)), keywords)
        own = self.names.get(call.function)
        if getattr(own, "__stateful_transform__", False):
            return replace(call, state=Foreign(own))
        if own is None and call.function in LEARNERS:
            return replace(call, state=self.apply(LEARNERS[call.function], call))
        return call

    def numbers(self, node: Node) -> np.ndarray:
        """Return an expression as one number for each row."""
        values = self.values(node) if isinstance(node, Name) else self.value(node)
        if np.ndim(values) > 1 or np.asarray(values).dtype.kind not in "biuf":
            raise ValueError("it needs one number for each row")
        return np.broadcast_to(np.asarray(values, dtype=float), len(self))

    def levels(self, node: Node) -> list[Any]:
        """Return the levels that a factor has in these rows, in order."""
        node, values = uncoded(node), pd.Series(self.value(uncoded(node)))
        if isinstance(node, Name) and self.columns[node.name].levels:
            column = self.columns[node.name]
            is_code = isinstance(column.levels[0], bool) and not column.is_category
            return [int(level) if is_code else level for level in column.levels]
        if isinstance(values.dtype, pd.CategoricalDtype):
            return values.cat.remove_unused_categories().cat.categories.tolist()
        return sorted(values.unique().tolist())

    def codes(self, node: Node, levels: Any) -> np.ndarray:
        """Return each row's position among a factor's levels."""
        codes, distinct = pd.factorize(self.values(uncoded(node)), use_na_sentinel=False)
        place = {level: position for position, level in enumerate(levels)}
        if unseen := [value for value in distinct.tolist() if value not in place]:
            raise ValueError(f"it has no level {unseen[0]!r}")
        return np.array([place[value] for value in distinct.tolist()], dtype=np.int64)[codes]

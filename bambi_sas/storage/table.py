"""An exported reference as rows and columns, and as a CSV file. docs/export.md has the columns."""

import csv
import io
from typing import IO, Any, NamedTuple

import numpy as np

from bambi_sas.formula.frames import spelling
from bambi_sas.posterior.reference import Reference

# A spreadsheet runs text that begins with one of these, even in quotes. The last is their escape.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


class Caption(NamedTuple):
    """What a file tells its reader: the name of the ``response``, and sentences about the model."""

    response: str
    notes: list[str]

    @property
    def title(self) -> str:
        """The heading."""
        return f"Reference for {self.response}"


def columns(reference: Reference) -> dict[str, list[Any]]:
    """Return the covariates, any rounding, ends and masses, and then the values, by heading."""
    layout, own = reference.layout, {}
    if reference.step:
        rounding = {"step": reference.step, "origin": reference.origin}
        own = {name: np.full(len(reference.values), x) for name, x in rounding.items()}
    own |= reference.ends | {mass_heading(x): column for x, column in reference.masses.items()}
    own |= {f"z={spelling(z)}": x for z, x in zip(layout.scores, reference.values.T, strict=True)}
    covariates = layout.frame(layout.points).rename(columns={x: f"{x}_input" for x in own})
    return {name: column.tolist() for name, column in (*covariates.items(), *own.items())}


def mass_heading(value: float) -> str:
    """Name the column of a point mass."""
    return f"mass={spelling(value)}"


def write(file: IO[bytes], reference: Reference, caption: Caption) -> None:
    """Write the table as CSV, with no caption, so that any reader takes it as it is."""
    text, table = io.StringIO(), columns(reference)
    rows = ([_inert(x) for x in row] for row in (table, *zip(*table.values(), strict=True)))
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    # Without the mark, Excel takes UTF-8 for the local code page.
    file.write(text.getvalue().encode("utf-8-sig"))


def _inert(entry: Any) -> Any:
    return f"'{entry}" if isinstance(entry, str) and entry.startswith(_FORMULA_STARTS) else entry

"""`Fit.export`: read the grid, refuse what would describe a person, and write the file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.formula import frames
from bambi_sas.posterior import predictors, refinement
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.reference import Axis
from bambi_sas.storage import files, page, privacy, table, workbook
from bambi_sas.storage.table import Caption

_WRITERS = {".csv": table.write, ".xlsx": workbook.write, ".html": page.write}


def export(
    posterior: Posterior,
    training: Training | None,
    path: files.PathLike,
    grid: Any,
    new_groups: str,
) -> float:
    """Write a reference, and return its largest error in z."""
    if (write := _WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(
            f"Can't tell what to export to {str(path)!r}. End its name in one of "
            f"{_messages.listing(_WRITERS)}."
        )
    predictors.require_choice(new_groups)
    design, grid = posterior.design, frames.as_pandas(grid)
    frame = predictors.read(posterior, grid, new_groups, "response")
    frame = frame[[name for name in grid.columns if name in frame and name in design.columns]]
    cells, ranges = _extent(design, frame)
    _require_no_small_groups(design, frame)
    if training is not None:
        _require_no_rare_levels(design, training, frame)
    choice = predictors.predictive_choice(new_groups)
    # Opened first, so that a wrong path is refused before the work.
    with files.replacing(path) as file:
        reference, error = refinement.refined(posterior, cells, ranges, choice)
        write(file, reference, _caption(design, frame, choice, error))
    return error


def _extent(design: Design, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[Axis]]:
    """Return a grid's combinations of levels, and the range of each number that varies."""
    ranges = []
    for name, values in frame.items():
        column, is_trials = design.columns[name], name == design.response.trials
        # A number that had only two values, such as a sex coded 0 and 1, has nothing between them.
        if column.is_factor or not (column.is_continuous or is_trials):
            continue
        if is_trials and ((values % 1 != 0) | (values < 0)).any():
            raise ValueError(f"Column {name!r} holds the trials. Give it whole numbers from 0.")
        if values.nunique() > 1:
            ends = np.array([values.min(), values.max()], float)
            ranges.append(Axis(name, ends, is_trials))
    for name in design.response.bound_columns:
        if np.isinf(frame[name]).any() and frame[name].nunique() > 1:
            raise ValueError(
                f"Column {name!r} is infinite in only some rows of the grid, and can't be "
                "interpolated. Export those rows to a file of their own."
            )
    factors = frame.drop(columns=[axis.name for axis in ranges])
    cells = factors.drop_duplicates() if len(factors.columns) else factors[:1]
    return cells.reset_index(drop=True), ranges


def _require_no_small_groups(design: Design, frame: pd.DataFrame) -> None:
    scope = design.scope(frame)
    for name, grouping in design.groupings.items():
        levels = grouping.groups(scope)[1] if grouping.is_in(scope) else []
        pairs = zip(levels, grouping.positions(levels), strict=True)
        least = privacy.LEAST_GROUP_ROWS
        if small := [level for level, at in pairs if at >= 0 and grouping.sizes[at] < least]:
            raise ValueError(
                f"Column {name!r} has groups of under {least} rows, whose curves would give away "
                f"their values: {_messages.listing(small)}. Leave them out of the grid; or leave "
                "out the column, and pass new_groups='population'."
            )


def _require_no_rare_levels(design: Design, training: Training, grid: pd.DataFrame) -> None:
    """Refuse a grid whose curves would show a coefficient that rests on a few rows."""
    for rare in privacy.rare_kinds(design, training):
        is_rare = rare.sizes < privacy.LEAST_LEVEL_ROWS
        numbers = [name for name in rare.values if design.columns[name].is_continuous]
        levels = [name for name in rare.values if name not in numbers]
        is_shown = is_rare.copy()
        if levels:
            cells = pd.MultiIndex.from_frame(rare.values[levels])
            is_shown &= cells.isin(pd.MultiIndex.from_frame(grid[levels]))
        # A number that few have had, such as a dose, shows anywhere beyond the others' range.
        usual = rare.values[~is_rare]
        is_beyond = (not grid[x].between(usual[x].min(), usual[x].max()).all() for x in numbers)
        if is_shown.any() and (levels or any(is_beyond)):
            raise ValueError(
                f"{rare.describe(int(is_shown.idxmax()))} Leave that out of the grid, or merge it "
                "with another level and fit again."
            )


def _caption(design: Design, frame: pd.DataFrame, new_groups: str, error: float) -> Caption:
    notes = [
        f"Model: {'; '.join(design.formulas)} ({design.response.family}), fitted to "
        f"{_messages.rows(design.rows)} with bambi-sas."
    ]
    scope = design.scope(frame)
    whom = "a typical" if new_groups == "typical" else "a member of any"
    for name, grouping in design.groupings.items():
        if not grouping.is_in(scope):
            notes.append(f"Scores are for {whom} {name}.")
        elif grouping.positions_in(scope).min() < 0:
            notes.append(f"For a {name} that the model has not seen, scores are for {whom} {name}.")
    notes.append(f"The largest error found in these z-scores, against the model's, is {error:.3f}.")
    return Caption(design.response.column, notes)

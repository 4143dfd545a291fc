"""An exported reference as a workbook, which scores pasted rows by formulas."""

from typing import IO, Any

import numpy as np
import xlsxwriter
from xlsxwriter.utility import xl_range_abs

from bambi_sas.formula.frames import spelling
from bambi_sas.posterior.reference import Reference
from bambi_sas.storage import spreadsheet_formulas, table
from bambi_sas.storage.table import Caption

# Rows that come with formulas. Each costs about 0.2 kB, and time when the file is opened.
ROWS = 1000
# From 0: below the title, a line of instructions and each input's range.
HEADING_ROW = 4
_HEADING = {"bold": True, "font_color": "white", "bg_color": "#0072B2", "valign": "vcenter"}
_FAINT = {"font_color": "#566573"}
_RULED = {"bottom": 1, "bottom_color": "#DDE3E9"}
_ANSWER = _RULED | {"bg_color": "#EEF5FA"}
# In characters: a column of numbers, the most that a long name gets, and the note's.
_WIDTH, _WIDEST, _NOTE_WIDTH = 12, 30, 46


def write(file: IO[bytes], reference: Reference, caption: Caption) -> None:
    """Write the sheets Scores, About, Table and Keys."""
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        _scores(book, reference, caption)
        _about(book, caption)
        _table(book, reference)
        _keys(book, reference)


def _put(sheet: Any, row: int, column: int, entry: Any, style: Any = None) -> None:
    """Write a number or a truth value as such, and any text as text, whatever it looks like."""
    if not isinstance(entry, str):
        sheet.write(row, column, entry if np.isfinite(entry) else str(entry), style)
    elif entry.startswith("<r>"):
        # XlsxWriter would take it for its own markup of rich text, unless it comes in pieces.
        sheet.write_rich_string(row, column, "<", "r", entry[2:], *([style] if style else []))
    else:
        sheet.write_string(row, column, entry, style)


def _width(texts: list[str]) -> int:
    return min(max(_WIDTH, *(len(text) + 3 for text in texts)), _WIDEST)


def _scores(book: Any, reference: Reference, caption: Caption) -> None:
    sheet, layout = book.add_worksheet("Scores"), reference.layout
    first, last = HEADING_ROW + 1, HEADING_ROW + ROWS
    _put(sheet, 0, 0, caption.title, book.add_format({"bold": True, "font_size": 15}))
    advice = f"Type or paste up to {ROWS:,} rows in the white columns. The shaded ones answer."
    _put(sheet, 1, 0, advice, book.add_format(_FAINT))

    levels = {name: [*map(spelling, x.unique())] for name, x in layout.cells.items()}
    hints = [("Label", "optional"), *((name, ", ".join(x)) for name, x in levels.items())]
    hints += [(axis.name, f"{axis.nodes[0]:g} to {axis.nodes[-1]:g}") for axis in layout.axes]
    hints.append((caption.response, ""))
    for column, (name, hint) in enumerate(hints):
        # In a cell for text, a level such as 01 or =1+1 stays as it is typed.
        is_text = column <= len(levels)
        side = {"align": "left" if is_text else "right"}
        style = book.add_format(_RULED | side | {"num_format": "@" if is_text else "General"})
        hint = hint if len(hint) < _WIDEST else "see the sheet Keys"
        sheet.set_column(column, column, _width([name, hint, *levels.get(name, [])]))
        _put(sheet, HEADING_ROW - 1, column, hint, book.add_format(_FAINT | side))
        _put(sheet, HEADING_ROW, column, name, book.add_format(_HEADING | side))
        sheet.write_column(first, column, [None] * ROWS, style)
    for i in range(len(levels)):
        menu = {"validate": "list", "source": f"=level_menu_{i}", "show_error": False}
        sheet.data_validation(first, 1 + i, last, 1 + i, menu)

    answers, steps = spreadsheet_formulas.formulas(reference, HEADING_ROW + 1)
    right, left = {"align": "right"}, {"align": "left", "indent": 1}
    computed: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
        ("z-score", answers[0], right, _ANSWER | {"num_format": "+0.00;-0.00;0.00", "bold": True}),
        ("centile", answers[1], right, _ANSWER | {"num_format": "[<1]0.000;[>99]0.000;0.0"}),
        ("Note", answers[2], left, _ANSWER | {"font_color": "#A84300"}),
        *((name, formula, left, {}) for name, formula in steps),
    ]
    for column, (name, formula, side, look) in enumerate(computed, len(hints)):
        _put(sheet, HEADING_ROW, column, name, book.add_format(_HEADING | side))
        style = book.add_format(look | side)
        for row in range(first, last + 1):
            own = formula.replace(spreadsheet_formulas.ROW, str(row + 1))
            # Until it is recalculated, a viewer shows this empty text, not the usual 0.
            sheet.write_formula(row, column, own, style, "")
    note = len(hints) + 2
    sheet.set_column(note - 2, note - 1, _WIDTH)
    sheet.set_column(note, note, _NOTE_WIDTH)
    sheet.set_column(note + 1, note + len(steps), None, None, {"hidden": True})
    sheet.set_row(HEADING_ROW, 22)
    sheet.freeze_panes(first, 0)
    sheet.hide_gridlines(2)
    sheet.repeat_rows(HEADING_ROW)
    sheet.print_area(0, 0, last, note)
    sheet.fit_to_pages(1, 0)


def _about(book: Any, caption: Caption) -> None:
    sheet = book.add_worksheet("About")
    notes = [
        *caption.notes,
        "A row that can't be scored gets a note in place of a number.",
        "For more rows, copy whole rows of Scores downwards: hidden columns hold the working.",
        "The formulas interpolate in the sheets Table and Keys, which are locked against slips.",
    ]
    _put(sheet, 0, 0, caption.title, book.add_format({"bold": True, "font_size": 15}))
    for row, note in enumerate(notes, 2):
        _put(sheet, row, 0, note, book.add_format({"text_wrap": True, "valign": "top"}))
    sheet.set_column(0, 0, 2 * _NOTE_WIDTH)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)


def _columns(book: Any, name: str, columns: list[tuple[str, list[Any]]]) -> None:
    """Add a locked sheet of columns under their headings."""
    sheet, style = book.add_worksheet(name), book.add_format(_HEADING | {"align": "center"})
    for column, (heading, entries) in enumerate(columns):
        _put(sheet, 0, column, heading, style)
        sheet.set_column(column, column, _width([heading]))
        for row, entry in enumerate(entries, 1):
            _put(sheet, row, column, entry)
    sheet.freeze_panes(1, 0)
    sheet.protect()


def _table(book: Any, reference: Reference) -> None:
    columns, rows = table.columns(reference), len(reference.values)
    _columns(book, "Table", list(columns.items()))
    headings = {f"end_{name}": name for name in reference.ends}
    headings |= {f"mass_{i}": table.mass_heading(x) for i, x in enumerate(reference.masses)}
    spans = {name: [list(columns).index(heading)] * 2 for name, heading in headings.items()}
    spans["table_values"] = [len(columns) - len(reference.layout.scores), len(columns) - 1]
    for name, (first, last) in spans.items():
        book.define_name(name, f"=Table!{xl_range_abs(1, first, rows, last)}")


def _keys(book: Any, reference: Reference) -> None:
    """Add what the formulas search: each cell's levels, and the nodes of each axis and of z."""
    layout = reference.layout
    keys: dict[str, tuple[str, list[Any]]] = {}
    for i, (name, levels) in enumerate(layout.cells.items()):
        keys[f"level_menu_{i}"] = name, [*map(spelling, levels.unique())]
    keys["cell_numbers"] = "cell", list(range(1, len(layout.cells) + 1))
    for i, (name, levels) in enumerate(layout.cells.items()):
        keys[f"level_text_{i}"] = f"{name} as text", [*map(spelling, levels)]
        keys[f"level_value_{i}"] = f"{name} as value", levels.tolist()
    keys |= {f"nodes_{i}": (x.name, x.nodes.tolist()) for i, x in enumerate(layout.axes)}
    keys["table_scores"] = "z", layout.scores.tolist()
    _columns(book, "Keys", list(keys.values()))
    for column, (name, (_, entries)) in enumerate(keys.items()):
        book.define_name(name, f"=Keys!{xl_range_abs(1, column, len(entries), column)}")

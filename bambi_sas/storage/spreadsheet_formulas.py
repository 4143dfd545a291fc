"""`Reference.zscores` as the formulas of one row of a spreadsheet.

They use only functions that Excel 2016 and LibreOffice share, and none needs entering as an array.
No name or level is ever part of a formula's text, and none is matched by a function that knows
wildcards or ignores case.
"""

import itertools
from dataclasses import dataclass, field

from xlsxwriter.utility import xl_col_to_name

from bambi_sas.formula.frames import spelling
from bambi_sas.posterior import reference as rules
from bambi_sas.posterior.reference import Reference

# Stands for the number of a formula's own row.
ROW = "#"


@dataclass
class Working:
    """The steps from a row's inputs to its answer, each of which has a column.

    Attributes
    ----------
    first : int
        The first step's column, from 0.
    steps : list of (str, str)
        Each one's heading and formula.
    guard : str
        A cell that holds the row's fault so far. Later steps are worked out only if it is empty.
    """

    first: int
    steps: list[tuple[str, str]] = field(default_factory=list)
    guard: str = ""

    def add(self, heading: str, formula: str) -> str:
        """Add a step, and return its cell."""
        self.steps.append((heading, f'IF({self.guard}="",{formula},"")' if self.guard else formula))
        return f"{xl_col_to_name(self.first + len(self.steps) - 1)}{ROW}"

    def check(self, faults: list[tuple[str, str]]) -> None:
        """Add a step that gives the message of the first condition that holds, and guard by it."""
        earlier = [(f'{self.guard}<>""', self.guard)] if self.guard else []
        faults, self.guard = earlier + faults, ""
        nested = "".join(f"IF({condition},{message}," for condition, message in faults)
        self.guard = self.add("fault", nested + '""' + ")" * len(faults))


def formulas(reference: Reference, heading_row: int) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the formulas of the z-score, the centile and the note; and the steps behind them.

    The sheet has a label in its first column; then the factors, the axes and the measurement; then
    those three answers, and the steps. `workbook` defines the names of the table's parts.
    """
    factors, count = len(reference.layout.cells.columns), len(reference.layout.axes)
    letters = [xl_col_to_name(1 + i) for i in range(factors + count + 1)]
    working, names = Working(len(letters) + 4), [f"{x}${heading_row}" for x in letters]
    # By position, since a plain reference would follow a cell that is cut and pasted elsewhere.
    typed = [f"INDEX({x}:{x},ROW())" for x in letters]
    inputs = [working.add("input", f'IFERROR(IF(TRIM({x})="","",{x}),"(error)")') for x in typed]
    working.guard = is_empty = working.add("empty", f'IF({"&".join(inputs)}="","empty","")')
    cell = _check_inputs(working, reference, inputs, names)
    z = _score(
        working,
        reference,
        _corners(working, reference, cell, inputs[factors:-1]),
        inputs[-1],
        names[-1],
    )
    fault = working.guard
    answers = [f'IF({fault}="",{x},"")' for x in (z, f"100*NORMSDIST({z})")]
    return [*answers, f'IF({is_empty}="",{fault},"")'], working.steps


def _check_inputs(
    working: Working, reference: Reference, inputs: list[str], names: list[str]
) -> str:
    """Add the checks of each input, and return the number of the row's cell, from 1."""
    layout, matches = reference.layout, []
    factors = len(layout.cells.columns)
    for i, (x, name) in enumerate(zip(inputs, names, strict=True)):
        faults = [(f'{x}=""', f'{name}&" is blank"')]
        if i < factors:
            # A level that is a number may be typed as one, or as text.
            matches.append(f"(EXACT(level_text_{i},{x})+NOT(ISTEXT({x}))*(level_value_{i}={x})>0)")
            faults.append((f"SUMPRODUCT(--{matches[-1]})=0", f'{name}&" is not a known level"'))
        else:
            faults.append((f"NOT(ISNUMBER({x}))", f'{name}&" is not a number"'))
        if factors <= i < len(inputs) - 1:
            axis = layout.axes[i - factors]
            low, high = map(spelling, axis.nodes[[0, -1]])
            outside = f'{name}&" is outside the reference, {low} to {high}"'
            faults.append((f"OR({x}<{low},{x}>{high})", outside))
            if axis.is_whole:
                faults.append((f"{x}<>INT({x})", f'{name}&" is not a whole number"'))
        working.check(faults)
    if not factors:
        return "1"
    cell = working.add("cell", f"SUMPRODUCT({'*'.join(matches)}*cell_numbers)")
    working.check([(f"{cell}=0", '"This combination of levels is not in the reference"')])
    return cell


def _corners(
    working: Working, reference: Reference, cell: str, numbers: list[str]
) -> list[tuple[str, str]]:
    """Add the table's rows around some numbers, and return each one's position and weight."""
    cell_stride, *strides = reference.layout.strides
    sides = []
    for i, (x, stride) in enumerate(zip(numbers, strides, strict=True)):
        nodes = f"nodes_{i}"
        lower = working.add("node", f"MIN(MATCH({x},{nodes},1),ROWS({nodes})-1)")
        low, high = f"INDEX({nodes},{lower})", f"INDEX({nodes},{lower}+1)"
        share = working.add("share", f"({x}-{low})/({high}-{low})")
        sides.append([(f"+({lower}-1)*{stride}", f"(1-{share})"), (f"+{lower}*{stride}", share)])
    return [
        (
            working.add("row", f"1+({cell}-1)*{cell_stride}" + "".join(x for x, _ in corner)),
            "*".join(weight for _, weight in corner),
        )
        for corner in itertools.product(*sides)
    ]


def _score(
    working: Working, reference: Reference, corners: list[tuple[str, str]], y: str, name: str
) -> str:
    """Add the checks of the measurement and its z-score, and return that cell."""

    def blend(part: str, column: str = "1") -> str:
        first, *others = (f"INDEX({part},{row},{column})" for row, _ in corners)
        pairs = zip(others, corners[1:], strict=True)
        return first + "".join(f"+{weight}*({other}-{first})" for other, (_, weight) in pairs)

    ends = {end: working.add(end, blend(f"end_{end}")) for end in reference.ends}
    beyond = {end: f"{y}{'<=' if end == 'above' else '>='}{x}" for end, x in ends.items()}
    faults = []
    if beyond:
        no_mass = "".join(f",{y}<>{spelling(value)}" for value in reference.masses)
        impossible = f"AND(OR({','.join(beyond.values())}){no_mass})"
        faults.append((impossible, f'{name}&" is not a possible value"'))
    if reference.step:
        step = spelling(reference.step)
        steps = f"({y}-({spelling(reference.origin)}))/{step}"
        is_between = f"ABS({steps}-ROUND({steps},0))>{rules.STEP_TOLERANCE}"
        faults.append((is_between, f'{name}&" must be rounded to steps of {step}"'))
    working.check(faults)

    passed = f"SUMPRODUCT(--({blend('table_values', '0')}<={y}))"
    lower = working.add("interval", f"MAX(1,MIN({passed},ROWS(table_scores)-1))")
    low, high = (working.add("value", blend("table_values", x)) for x in (lower, f"{lower}+1"))
    share = f"IF({y}>={high},1,IF({y}>{low},({y}-{low})/({high}-{low}),0))"
    start, stop = (f"INDEX(table_scores,{x})" for x in (lower, f"{lower}+1"))
    rest = f"NORMSDIST({start}+{share}*({stop}-{start}))"
    for end, condition in beyond.items():
        rest = f"IF({condition},{int(end == 'below')},{rest})"
    chance = rest = working.add("rest", rest)
    for i, value in enumerate(map(spelling, reference.masses)):
        mass = working.add("mass", f"NORMSDIST({blend(f'mass_{i}')})")
        chance += f"+{mass}*((1+SIGN({y}-({value})))/2-{rest})"
    least = rules.LEAST_CHANCE
    z = working.add("z", f"NORMSINV(MAX({least},MIN({chance},1-{least})))")
    reach, stated = rules.REACH, rules.STATED_REACH
    working.check(
        [
            (f"{z}<-{reach}", f'"The z-score is below -{stated}, beyond the table"'),
            (f"{z}>{reach}", f'"The z-score is above +{stated}, beyond the table"'),
        ]
    )
    return z

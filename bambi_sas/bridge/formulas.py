"""`bf`."""

import bambi as bmb

from bambi_sas.formula import text
from bambi_sas.learning import right_side

type FormulaLike = str | bmb.Formula


class _Formula(bmb.Formula):
    def check_additional(self, additional: str) -> None:
        # Bambi would have formulae read the right side, which we read more widely.
        self.additionals_lhs.append(text.split(additional)[0])


def unchecked(*formulas: str) -> bmb.Formula:
    """Return formulas that have already been read."""
    return _Formula(*formulas)


def bf(main: str, *others: str) -> bmb.Formula:
    """Gather the formulas of a distributional model, as ``brms::bf`` does.

    Parameters
    ----------
    main : str
        The response and its location, such as ``"log(y) ~ s(age) + sex"``.
    *others : str
        A formula for each other parameter that varies, such as ``"sigma ~ s(age)"``. One for
        ``hu`` adds a hurdle at zero.

    Returns
    -------
    bambi.Formula
    """
    formulas: list[str] = []
    for formula in (main, *others):
        if not isinstance(formula, str):
            raise ValueError(f"A formula must be a string such as 'y ~ x', not {formula!r}.")
        left, right = text.split(formula)
        right_side.parse(right)
        # As in brms, "sigma + eps ~ x" stands for two formulas.
        names = [name.strip() for name in left.split("+")]
        if formulas and not all(name.isidentifier() for name in names):
            raise ValueError(f"The left of {formula!r} must be a parameter, as in 'sigma ~ x'.")
        formulas += [f"{name} ~ {right}" for name in names] if formulas and names[1:] else [formula]
    return unchecked(*formulas)


def texts_of(formula: FormulaLike) -> list[str]:
    """Return the main formula and any others, checked, as text."""
    given = formula.get_all_formulas() if isinstance(formula, bmb.Formula) else [formula]
    return bf(*given).get_all_formulas()

"""Read the formulas of extra zeros and ones, and the trials; refuse what a family can't take."""

from dataclasses import replace

from bambi_sas.formula.plans import Plan
from bambi_sas.formula.text import quote
from bambi_sas.learning import right_side
from bambi_sas.response.families import FAMILIES, INFLATED_BETA
from bambi_sas.response.links import LINKS, Link
from bambi_sas.response.response import Response

type Sides = dict[str, list[Plan]]

PARAMETERS = ("hu", "zi", "zoi", "coi")


def added(
    response: Response, sides: Sides, links: dict[str, Link]
) -> tuple[Response, Sides, dict[str, Link]]:
    """Return the response, the right sides and the links, with all that those imply."""
    given = [name for name in PARAMETERS if name in sides]
    has_ends = "zoi" in given or "coi" in given
    if has_ends and response.family == "beta":
        response, given = replace(response, family=INFLATED_BETA), [*given[:1], "zoi"]
        sides = {name: right_side.parse("1") for name in ("zoi", "coi")} | sides
        sides = {"mu": sides["mu"]} | sides
    _require_family(response, given, has_ends)
    if zeros := [name for name in given if name in ("hu", "zi")]:
        response = replace(response, has_hurdle=True, zeros=zeros[0])
    links = links | {name: LINKS["logit"] for name in PARAMETERS if name in sides}
    if (trials := response.trials) is not None:
        text = quote(trials) if isinstance(trials, str) else repr(trials)
        sides = sides | {"trials": right_side.parse(f"0 + offset({text})")}
        links = links | {"trials": LINKS["identity"]}
    return response, sides, links


def _require_family(response: Response, given: list[str], has_ends: bool) -> None:
    family, column = FAMILIES[response.family], quote(response.column)
    if has_ends and response.family != INFLATED_BETA:
        raise ValueError("zoi and coi are the zeros and ones of a proportion. Pass family='beta'.")
    if len(set(given) - {"coi"}) > 1:
        raise ValueError(f"{given[0]} and {given[1]} both give the zeros a formula. Keep one.")
    if "zi" in given and not family.is_count:
        raise ValueError(
            "zi adds zeros to those of a count family, such as 'negativebinomial'. For the "
            f"{response.family} family, write the formula for hu instead."
        )
    if response.trials is None and "trials" in family.roles:
        raise ValueError(f"A beta-binomial needs its trials. Write {column} | trials(n) ~ ...")
    if response.trials is not None and "trials" not in family.roles:
        raise ValueError(
            "Successes out of so many trials need family='beta_binomial'. For a plain binomial, "
            "use bambi.Model."
        )
    if family.recording and (response.helper or (family.is_count and response.recording.step)):
        raise ValueError(
            f"The {response.family} family is of {column} as it is, with no transform or "
            "rounded(), and has a link of its own. Take those off, or use family='sinhasinh'."
        )

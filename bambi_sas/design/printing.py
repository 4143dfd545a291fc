"""What ``print(model)`` shows."""

from bambi_sas.design import priors
from bambi_sas.design.design import Design
from bambi_sas.response.recording import Recording
from bambi_sas.response.response import Response

_ZEROS = {"hu": ", with a hurdle at zero", "zi": ", with extra zeros"}


def header(design: Design) -> dict[str, list[str]]:
    """Return the formulas, family, links, number of rows and any recording."""
    links = [
        f"{name} = {design.link(name).name}"
        for name in design.varying
        if not design.roles[name].is_known
    ]
    fields = {
        "Formula": list(design.formulas),
        "Family": [
            design.response.family + _ZEROS[design.response.zeros] * design.response.has_hurdle
        ],
        "Link": [", ".join(links)],
        "Observations": [str(design.rows)],
    }
    if design.imputations > 1:
        fields["Imputations"] = [f"{design.imputations}, pooled"]
    fields |= _weights(design.response)
    if design.serial and design.serial.is_followed:
        fields["Followed"] = [f"{design.serial.name}, learnt from other rows"]
    recording = design.response.recording
    natural = design.family.recording or Recording()
    if recording.describe() != natural.describe():
        column = design.response.column
        source = f" (read from the column; exact({column}) turns that off)" * bool(
            recording.inferred
        )
        fields["Recorded"] = [recording.describe() + source]
        bounds = [
            name
            for name in ("floor", "ceiling")
            if getattr(recording, name) != getattr(natural, name)
        ]
        if bounds := [name for name in bounds if name != "floor" or not design.response.has_hurdle]:
            fields["Recorded"].append(
                f"Coefficients are of the value before the {' and the '.join(bounds)}; "
                f"effects() gives those on {column} as recorded."
            )
    return fields


def _weights(response: Response) -> dict[str, list[str]]:
    """Say what any weights were taken for, and describe any survey."""
    if (survey := response.survey) is None:
        return {"Weights": [f"{response.weights} counts rows"]} if response.weights else {}
    clusters, strata = survey.counts
    parts = [f"{response.weights} holds sampling weights"] if response.weights else []
    parts += [f"{clusters:,} clusters of {':'.join(survey.cluster)}"] if survey.cluster else []
    parts += [f"{strata:,} strata of {survey.strata}"] if survey.strata else []
    degrees = f"intervals have the design's variance, on {clusters - strata:,} degrees of freedom"
    return {"Survey": [*filter(None, ["; ".join(parts)]), degrees]}


def aligned(fields: dict[str, list[str]]) -> str:
    """Lay out labelled lines."""
    return "\n".join(f"{name:>12}: " + f"\n{'':14}".join(lines) for name, lines in fields.items())


def describe(design: Design) -> str:
    """Return the header and every prior."""
    return aligned(header(design) | {"Priors": priors.lines(design)})

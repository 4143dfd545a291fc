"""Find the rows whose scale is least certain, where `funnels` may lie."""

import numpy as np

from bambi_sas.design import defaults, scales, training
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.engine.funnels import Suspects
from bambi_sas.engine.likelihood import coefficient_slices

_MOST_SUSPECTS, _DRAWS = 60, 50


def suspects_of(design: Design, source: Training, coefficients: np.ndarray) -> Suspects | None:
    """Return the likeliest rows, given draws of the coefficients; or None if no scale varies."""
    name = next((name for name in design.varying if design.roles[name].meaning == "scale"), "")
    if not name or design.link(name).name != "log":
        return None
    frame = source.frame
    slices, columns = coefficient_slices(design), training.columns_of(design, frame)
    own = {p: [term for term in design.terms_of(p) if term in slices] for p in ("mu", name)}

    def matrix(parameter: str, rows: np.ndarray) -> np.ndarray:
        found = np.zeros((len(rows), coefficients.shape[1]))
        for term in own[parameter]:
            means = 0 if term.means is None else term.means
            found[:, slices[term]] = defaults.dense_columns(term, columns[term][rows]) - means
        return found

    few = coefficients[scales.sample(len(coefficients), _DRAWS)].T
    step = max(2**20 // len(few), 1)
    batches = np.split(np.arange(len(frame)), range(step, len(frame), step))
    spread = np.concatenate([(matrix(name, rows) @ few).std(axis=1) for rows in batches])
    rows = np.unique(spread, return_index=True)[1][::-1][:_MOST_SUSPECTS]
    is_location = np.zeros(coefficients.shape[1], bool)
    for term in own["mu"]:
        is_location[slices[term]] = True
    responses = defaults.linked_response(design, source.seen)
    responses = responses - defaults.offset_of(design.terms_of("mu"), columns, len(frame))
    return Suspects(matrix("mu", rows), matrix(name, rows), responses[rows], is_location)

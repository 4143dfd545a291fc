"""`Fit.update`: the arguments that made a fit, with some of them changed."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bambi_sas.bridge import families, formulas
from bambi_sas.bridge.model import Model, model_of, parts_of, take_keywords
from bambi_sas.bridge.priors import as_ours
from bambi_sas.design import priors
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training, require_rows
from bambi_sas.formula import editing, frames
from bambi_sas.learning import masses
from bambi_sas.response.families import FAMILIES

PARAMETERS = {*masses.PARAMETERS, *(name for x in FAMILIES.values() for name in x.learnt)} - {"mu"}


def changed(texts: list[str], changes: Any, column: str) -> tuple[list[str], dict[str, Any]]:
    """Return formulas after some changes, and any keywords among those, such as ``family='t'``."""
    changes = [changes] if isinstance(changes, str) else changes
    keywords = {}
    for change in changes.get_all_formulas() if hasattr(changes, "main") else changes:
        if option := re.fullmatch(r"\s*(family|drop)\s*=(.+)", change):
            keywords[option[1]] = ast.literal_eval(option[2].strip())
        else:
            texts = editing.updated(texts, change, column, PARAMETERS)
    return texts, keywords


def model_like(
    design: Design, training: Training | None, changes: Any, data: Any, options: dict[str, Any]
) -> Model:
    """Return a model like one that was fitted. It takes its own keywords out of ``options``."""
    response = design.response
    texts, said = changed(
        list(design.formulas), () if changes is None else changes, response.column
    )
    options |= said
    if data is None:
        data = [copy.source for copy in require_rows(training, "update() with no data").copies]
    copies = frames.copies_of(data)
    if dropped := {str(label) for label in options.pop("drop", ())}:
        labels = copies[0].index.to_flat_index().map(str)
        if unknown := sorted(dropped - set(labels)):
            raise ValueError(f"No row has the index label {unknown[0]}, which drop= names.")
        copies = [copy[~labels.isin(dropped)] for copy in copies]
    given = take_keywords(options)
    building: dict[str, Any] = vars(design.options) | {"family": families.as_asked(response.family)}
    building["categorical"] = [
        name for name, column in design.columns.items() if column.is_category and name in copies[0]
    ]
    building["extra_namespace"] = design.names | dict(given.pop("extra_namespace", None) or {})
    if "family" not in given:
        building["link"] = families.as_bambis(response.family, design.links).link
    own_priors = given.pop("priors", None) or {}
    new, rows = parts_of(Model(formulas.bf(*texts), copies, **building | given))
    return model_of(priors.with_priors(_with_old_priors(new, design), as_ours(own_priors)), rows)


def _with_old_priors(new: Design, old: Design) -> Design:
    """Keep the user's priors of the terms that are still there, and on the same scale."""
    if (new.response.helper, new.links["mu"]) != (old.response.helper, old.links["mu"]):
        return new
    given: Mapping[Any, Any] = {
        (type(t), t.parameter, t.name): t.given for t in old.terms if t.given is not None
    }
    terms = (
        replace(t, given=given.get((type(t), t.parameter, t.name), t.given)) for t in new.terms
    )
    serial = new.serial
    if serial and old.serial and serial.name == old.serial.name:
        serial = replace(serial, given=old.serial.given)
    return replace(new, terms=tuple(terms), correlations=old.correlations, serial=serial)

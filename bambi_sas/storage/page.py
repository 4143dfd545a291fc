"""An exported reference as one web page, which needs no network."""

import html
import json
from importlib import resources
from typing import IO

from bambi_sas.formula.frames import spelling
from bambi_sas.posterior import reference as rules
from bambi_sas.posterior.reference import Reference
from bambi_sas.storage.table import Caption


def write(file: IO[bytes], reference: Reference, caption: Caption) -> None:
    """Write the template, ``page.html``, with the table in it."""
    layout = reference.layout
    content = {
        **caption._asdict(),
        "factors": list(layout.cells),
        "cells": [[*map(spelling, row)] for row in layout.cells.astype(object).to_numpy()],
        "axes": [
            {"name": name, "nodes": nodes.tolist(), "isWhole": is_whole}
            for name, nodes, is_whole in layout.axes
        ],
        "strides": layout.strides,
        "scores": layout.scores.tolist(),
        "values": reference.values.tolist(),
        "masses": [[value, column.tolist()] for value, column in reference.masses.items()],
        "ends": {name: column.tolist() for name, column in reference.ends.items()},
        "step": reference.step,
        "origin": reference.origin,
        "stepTolerance": rules.STEP_TOLERANCE,
        "reach": rules.REACH,
        "statedReach": rules.STATED_REACH,
    }
    # With no "<" in it, no name can end the script that holds it.
    text = json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    before, after = template.split("{reference}")
    file.write((before.replace("{title}", html.escape(caption.title)) + text + after).encode())

"""The migration from format 2, from JSON to JSON. Format 1 wrote its values in the same way."""

from typing import Any

import numpy as np

# Format 2 named each record after its class. The tag is that name in lower case, but for one.
_TAGS = {"Splines": "b_splines"}
# Fields that it lacked, with the values that keep its meaning.
_ADDED: dict[str, dict[str, Any]] = {
    "recording": {"fine_step": 0.0},
    "response": {
        "knows_zeros": False,
        "status_rule": None,
        "survey": None,
        "reads_weights": False,
        "known_error": None,
        "adds_sigma": False,
        "zeros": "hu",
        "trials": None,
    },
    # Its knots and ranges were averages, from which the extreme rows can be worked out.
    "design": {"holds_values": True, "serial": None, "imputations": 1},
}


def migrate(data: Any) -> Any:
    """Return any value that format 2 encoded, as format 3 encodes it."""
    match data:
        case list():
            return [migrate(item) for item in data]
        case {"tuple": items}:
            return {"tuple": migrate(items)}
        case {"dict": items}:
            return {"dict": {key: migrate(item) for key, item in items.items()}}
        case {"array": values} if "dtype" not in data:
            array = np.array(values)
            return {"array": values, "dtype": array.dtype.str, "shape": array.shape}
        case {"prior": name, "args": {"dict": arguments}, "dist": dist, "noncentered": choice}:
            arguments = {
                key: {"array": x} if type(x) is float else x for key, x in arguments.items()
            }
            fields = {"name": name, "args": migrate({"dict": arguments}), "dist": dist}
            return {"record": "prior", "fields": fields | {"noncentered": choice}}
        case {"record": name, "fields": encoded}:
            tag = _TAGS.get(name, name.lower())
            fields = migrate(encoded)["dict"] | _ADDED.get(tag, {})
            if tag == "grouping":
                learnt = set(fields["levels"]["tuple"]) - set(fields["adapted"]["tuple"])
                fields["is_withheld"] = not learnt
            return {"record": tag, "fields": fields}
    return data

"""The migration from format 2, from JSON to JSON."""

from typing import Any


def migrate(data: Any) -> Any:
    """Return a part of a format 2 description as format 3 has it."""
    if isinstance(data, list):
        return [migrate(item) for item in data]
    if not isinstance(data, dict) or "array" in data:
        return data
    data = {key: migrate(item) for key, item in data.items()}
    match data:
        case {"record": "Design", "fields": {"dict": fields}}:
            # Its knots and ranges were averages, from which the extreme rows can be worked out.
            fields["holds_values"] = True
        case {"record": "Column", "fields": {"dict": fields}}:
            del fields["median_rows"]
        case {"record": "Grouping", "fields": {"dict": fields}}:
            del fields["is_individual"]
            fields["is_withheld"] = set(fields["levels"]["tuple"]) <= set(
                fields["adapted"]["tuple"]
            )
    return data

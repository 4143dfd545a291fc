"""From formulas and rows to a `Design`, and the checks that refuse what would mislead."""

"""Formulas as text and as plain records, and checks on frames."""

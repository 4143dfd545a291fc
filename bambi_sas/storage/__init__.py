"""Saved fits. docs/saving.md states the formats."""

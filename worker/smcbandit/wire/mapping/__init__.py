"""Reads events that have a team's own field names, nesting and times: docs/mapping.md."""

"""Clicks earned, against peers. See docs/quality.md."""

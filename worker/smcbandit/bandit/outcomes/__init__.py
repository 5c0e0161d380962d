"""What a click leads to: its conversions, and the values of both. See docs/goal-model.md."""

"""The default model's effects of context: "Context" in docs/model.md."""

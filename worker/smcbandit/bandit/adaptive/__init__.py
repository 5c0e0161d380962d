"""The default model: a Rao-Blackwellised particle filter, set out in docs/model.md."""

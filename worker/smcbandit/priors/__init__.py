"""Learns from past campaigns what an arm's text and attributes say of its CTR: docs/priors.md."""

from smcbandit.priors.model import PriorModel

__all__ = ["PriorModel"]

"""Simulated worlds to run the bandit against."""

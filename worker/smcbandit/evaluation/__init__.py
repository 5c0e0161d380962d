"""Simulated worlds, baselines, offline evaluation and reports."""

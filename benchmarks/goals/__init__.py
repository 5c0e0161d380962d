"""Conversions and value, beside tuned peers: `make benchmark-goals`."""

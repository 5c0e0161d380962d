"""Sequential Monte Carlo building blocks. Nothing here knows of ads."""

"""The model, and the public `Bandit` around it."""

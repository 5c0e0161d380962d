"""How often replay claims a gain that is not there, and what a large log costs."""

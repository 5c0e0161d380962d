"""Rules that the worker and an ad server must apply alike."""

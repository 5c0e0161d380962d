"""The worker: its loop, logs, checkpoints, metrics and settings."""

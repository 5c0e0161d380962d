"""What a policy would have earned on a log."""

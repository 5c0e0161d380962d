"""The experiments of the two sources. Each gives a report."""

"""Plumbing: checks of input, seeds, process groups and weighted sums."""

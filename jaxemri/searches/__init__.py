"""Finds a source in data, knowing only a prior."""

"""Detectors: orbits, noise, and their response to a track."""

"""Galactic binaries: their simulation, and their removal from data. See docs/galaxy.md."""

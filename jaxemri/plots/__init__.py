"""Figures. They draw what other layers compute."""

"""Differentiable waveforms, searches and forecasts for extreme-mass-ratio inspirals.

The names in `__init__.pyi` load on first use, so that the command line can answer without JAX.
"""

import os
import sys

import lazy_loader

# Phases reach 1e6 rad, far beyond float32. JAX reads the variable when it is imported.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "true"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

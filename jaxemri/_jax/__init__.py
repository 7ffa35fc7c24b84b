"""Numerical kernels, compilation, batching and devices, with no physics."""

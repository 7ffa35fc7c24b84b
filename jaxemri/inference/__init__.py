"""Optimisers, samplers and coordinates that the search and the sampler share."""

"""The posterior of one source, and the likelihood for other samplers."""

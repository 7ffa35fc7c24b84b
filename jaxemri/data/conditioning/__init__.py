"""Detection of gaps, glitches and filters in data, and estimation of the noise."""

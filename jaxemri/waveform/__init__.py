"""The waveform at the barycentre, as a sum of harmonic tracks."""

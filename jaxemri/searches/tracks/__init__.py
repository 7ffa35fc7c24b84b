"""Detection of harmonic tracks in the time-frequency plane, with no waveform model."""

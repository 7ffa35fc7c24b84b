"""The waveform models that ship with the package."""

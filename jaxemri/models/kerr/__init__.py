"""The adiabatic Teukolsky waveform of eccentric, inclined orbits about a Kerr black hole."""

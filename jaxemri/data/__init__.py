"""TDI data: the container, its simulation, its whitening and its files."""

"""The generator of the Kerr flux and amplitude tables. See README.md."""

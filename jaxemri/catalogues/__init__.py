"""Tables of sources: reading them from text files, and a forecast for every row."""

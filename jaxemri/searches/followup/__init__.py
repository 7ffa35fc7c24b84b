"""The follow-up, from the tracks of a power map to the maximum of the coherent likelihood."""

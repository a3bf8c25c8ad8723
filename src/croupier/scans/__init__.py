"""Scans: data that is read a block of rows at a time, the views of it, and the windows that it is dealt in."""

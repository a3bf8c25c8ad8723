"""The shuffling buffer, and where it keeps its rows."""

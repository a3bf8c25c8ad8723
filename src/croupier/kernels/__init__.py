"""Compiled loops. They validate nothing: the layers above check every argument."""

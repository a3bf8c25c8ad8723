"""Counting, gathering, cutting and joining rows: one file for each kind of container."""

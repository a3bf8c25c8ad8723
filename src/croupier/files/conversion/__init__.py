"""Turning JSON Lines and CSV into typed tables, for Parquet output. PyArrow parses them."""

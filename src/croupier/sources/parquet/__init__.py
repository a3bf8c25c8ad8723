"""Parquet files as a source of rows."""

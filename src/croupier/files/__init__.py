"""Shuffling files that are larger than memory, and inspecting Parquet."""

"""Kernels that read Parquet. Their bytes come from outside, so unlike the other kernels they check everything.

They share tables of int64 with their callers, whose columns are named in `tables.py`. Every buffer that they read must
have `SLACK` more bytes after it, so that a whole word or vector can be loaded at its end.
"""

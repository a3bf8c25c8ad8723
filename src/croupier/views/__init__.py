"""Lazy, immutable views of rows, and the splits, folds and resamplers that are made of them."""

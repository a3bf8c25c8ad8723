"""Numba kernels. They release the GIL, and `runtime.threads` spreads them over cores."""

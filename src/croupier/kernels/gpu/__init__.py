"""Triton kernels, each beside its launcher. Importing one needs torch and Triton."""

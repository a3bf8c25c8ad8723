"""Max and average pooling, forward and backward, on dense and CSR data."""

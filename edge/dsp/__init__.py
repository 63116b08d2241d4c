"""Fixed-point kernels, which give the same bits on every processor."""

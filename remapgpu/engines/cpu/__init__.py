"""The CPU engine: serial SIMD kernels, run on a pool of threads."""

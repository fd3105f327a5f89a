"""The CUDA engine. Numba compiles the kernel; CuPy supplies memory and streams."""

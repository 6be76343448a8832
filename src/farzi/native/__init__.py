"""The kernels in C for float32 on a CPU, and the code that builds and calls them."""

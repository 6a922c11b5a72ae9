"""The kernels of networks that read images."""

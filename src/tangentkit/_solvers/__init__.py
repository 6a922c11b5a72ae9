"""Solving with a kernel matrix, whole or by its products."""

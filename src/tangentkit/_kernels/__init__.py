"""Analytic and empirical kernels, with their tiles, operators and stores."""

"""Distributions: their vectorised kernels, and the laws that are used after sampling."""

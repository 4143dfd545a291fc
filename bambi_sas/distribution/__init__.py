"""Distributions: their maths, their vectorised kernels and their PyMC classes."""

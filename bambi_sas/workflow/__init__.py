"""`Fit` and `Fits`, and what needs rows or refits: cross-validation and calibration."""

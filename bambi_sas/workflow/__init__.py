"""`Fit` and `Fits`, and what needs rows or refits: cross-validation and calibration."""

import lazy_loader

# The stub lists the modules that `Fit` imports only when it needs them.
__getattr__ = lazy_loader.attach_stub(__name__, __file__)[0]

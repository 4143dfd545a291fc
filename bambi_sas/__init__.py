"""Bayesian distributional regression for Bambi.

Each name is imported when it is first used, so a saved fit scores rows without PyMC. The stub
beside this file lists the names, for editors, type checkers and the loader alike.
"""

import lazy_loader

from bambi_sas._version import VERSION as __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

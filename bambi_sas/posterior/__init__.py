"""A design with its draws: predictions, groups and effects. It knows nothing of Bambi."""

import lazy_loader

# The stub lists the modules that `Fit` imports only when it needs them.
__getattr__ = lazy_loader.attach_stub(__name__, __file__)[0]

"""Measure bias amplification, and remove it under corpus-level constraints.

    >>> import rba
    >>> from rba.examples import census
    >>> result = rba.calibrate(census("dev"), margin=0.05)
    >>> result.after.violations
    0

Each name is imported on first use, so that serving a `Rule` loads NumPy and nothing else.
"""

import lazy_loader

from rba.core.migrations import forward_old_modules

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

forward_old_modules()

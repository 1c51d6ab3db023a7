"""Measure bias amplification, and remove it under corpus-level constraints.

    >>> import rba
    >>> from rba.examples import census
    >>> result = rba.calibrate(census("dev"), margin=0.05)
    >>> result.after.violations
    0

Each name is imported on first use, so that serving a `Rule` loads NumPy and nothing else.
"""

import importlib

import lazy_loader

from rba.core.migrations import forward_old_modules

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # These need an extra, and so stay out of `__all__`.
    return importlib.import_module(f"rba.{name}") if name in ("sklearn", "torch") else _public(name)


forward_old_modules()

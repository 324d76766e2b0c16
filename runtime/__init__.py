"""What every other folder stands on. Importing this package alone loads neither torch nor Numba."""

from sagehop.runtime.errors import BusyError, DivergedError, InputError, SagehopError

__all__ = ["BusyError", "DivergedError", "InputError", "SagehopError"]

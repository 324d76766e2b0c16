"""What every other folder stands on. Importing this package alone loads neither torch nor Numba."""

from sagehop.runtime.errors import DivergedError, InputError, SagehopError

__all__ = ["DivergedError", "InputError", "SagehopError"]

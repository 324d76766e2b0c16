"""What every other folder stands on. Importing this package alone loads neither torch nor Numba.

Each line imports only from those below it:

    distributed
    hashing
    cpu, cuda, memory, stopping
    disk, process
    arguments, backends, limits, splitmix
    errors
"""

from sagehop.runtime.errors import BusyError, DivergedError, InputError, SagehopError

__all__ = ["BusyError", "DivergedError", "InputError", "SagehopError"]

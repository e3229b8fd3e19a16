"""Settings for a whole process. Only the commands make them: a library must leave its caller's process alone."""

import atexit
import ctypes
import gc
import platform
from functools import cache

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3  # from glibc's malloc.h
_MEGABYTE = 2**20


@cache
def tune_memory() -> None:
    """Collect garbage rarely, and keep freed memory for the next batch."""
    # torch's imports make a great many lasting objects. Searching them, also at exit, can take a second.
    gc.set_threshold(1_000_000)  # for the first search, which a short command never reaches
    gc.callbacks.append(lambda *_: gc.set_threshold(20_000, 10, 100))
    atexit.register(gc.freeze)
    # glibc would return each batch's memory to the system, and faulting it in again takes a tenth of the time.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TOP_PAD, 128 * _MEGABYTE)
        mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)

"""A Dask preload module that keeps one closed TLS connection from breaking the others.

CPython can leave a failed connection's errors in the thread's OpenSSL error queue, and then raises
BrokenPipeError on healthy connections (https://github.com/python/cpython/issues/148594). A Dask
server has all its connections on one thread, and its peers routinely disconnect abruptly.
"""

import ssl
from contextlib import suppress
from typing import Any

from tornado.iostream import IOStream, SSLIOStream

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_clear_errors(stream: SSLIOStream, exc_info: Any = False) -> None:
    IOStream.close(stream, exc_info)
    with suppress(ssl.SSLError):
        _CONTEXT.set_ciphers("")  # the ssl module has no ERR_clear_error, but this failure calls it


def dask_setup(server: object = None) -> None:
    """Clear the queue whenever a TLS stream closes, as it does after any failed read or write."""
    SSLIOStream.close = _close_and_clear_errors  # type: ignore[method-assign,assignment]

"""Create and release OpenGL contexts without a display."""

import atexit
import functools
import importlib
import importlib.util
import logging
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from lpslib.errors import LpsError

INSTALL_COMMAND = "sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri libgl1 libglib2.0-0"
_finalizers: list[Callable[[], None]] = []


def open_context(size: int) -> Any:
    """Create an OpenGL context `size` pixels square, and make it current.

    The class is selected from `MUJOCO_GL`, because `mujoco.GLContext` is fixed on import and
    requires a window system if MuJoCo was imported before the variable was set.
    """
    platform = os.environ.get("MUJOCO_GL", "")
    module = f"mujoco.{platform}" if platform in ("egl", "osmesa") else "mujoco"
    context_class = importlib.import_module(module).GLContext
    context_class._context = (
        None  # else one that fails to start prints a traceback as it is deleted
    )
    context = context_class(size, size)
    context.make_current()
    return context


def release_with(owner: object, gl: Any, render_context: Any) -> Callable[[], None]:
    """Return a finalizer that frees the OpenGL context `gl` and its `MjrContext`.

    The finalizer also runs when `owner` is garbage collected, and at exit.
    """

    def free_contexts() -> None:
        gl.make_current()  # under another context, this would delete that one's meshes
        render_context.free()
        gl.free()

    _finalizers.append(weakref.finalize(owner, free_contexts))
    atexit.register(_release_all)  # registered last, it runs before anything shuts OpenGL down
    return _finalizers[-1]


def release_current_context() -> None:
    """Unbind this thread's current OpenGL context, so that another thread can use or free it."""
    if _finalizers:
        open_context(8).free()


def _release_all() -> None:
    while _finalizers:
        _finalizers.pop()()


@functools.cache
def require_renderer() -> None:
    """Configure headless rendering, and raise `LpsError` if no OpenGL context can be created."""
    if sys.platform == "linux":
        os.environ.setdefault("MUJOCO_GL", "egl")
    # Mesa loads its LLVM globally. PyTorch's CUDA build imports triton, which has another LLVM
    # and crashes the process unless it was loaded first.
    if importlib.util.find_spec("triton"):
        importlib.import_module("triton")
    # Mesa's worker threads cost more than they save on images this small.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    # robosuite's source has invalid escape sequences, which Python reports when compiling it.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=".*robosuite")
    # robosuite reports optional extras on import, and its controller files on every reset.
    logging.getLogger("robosuite_logs").addFilter(lambda record: record.levelno >= logging.ERROR)
    try:
        open_context(8).free()
    except Exception as error:  # each OpenGL platform fails in its own way
        raise LpsError(
            f"cannot start the renderer (MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}: "
            f"{' '.join(str(error).split())}). On Debian or Ubuntu: {INSTALL_COMMAND}"
        ) from error

"""A cached color and depth image that MuJoCo renders in place of the static geoms."""

import importlib

import mujoco


class Backdrop:
    """The cached image of one camera, `size` pixels square, as an OpenGL display list.

    MuJoCo clears the framebuffer before rendering, so the image must be the first geom. MuJoCo
    renders a mesh by calling a display list, and this list copies the pixels back. It is freed with
    the OpenGL context that is current at construction.
    """

    def __init__(self, context: mujoco.MjrContext, size: int) -> None:
        self._gl = importlib.import_module("OpenGL.GL")  # it selects its platform on import
        self._display_list, self._first_mesh = self._gl.glGenLists(1), context.baseMesh
        self._shape = size, size
        self.pose = b""  # of the camera and geoms in the cached image

    def capture(self, pose: bytes) -> None:
        """Cache the current framebuffer, with `pose` as its cache key."""
        gl, shape, self.pose = self._gl, self._shape, pose
        depth, color = (gl.GL_DEPTH_COMPONENT, gl.GL_FLOAT), (gl.GL_RGBA, gl.GL_UNSIGNED_BYTE)
        depths, colors = (
            gl.glReadPixels(0, 0, *shape, *pixel_format) for pixel_format in (depth, color)
        )
        gl.glNewList(self._display_list, gl.GL_COMPILE)
        gl.glWindowPos2i(0, 0)
        gl.glDrawPixels(*shape, *depth, depths)
        gl.glDisable(gl.GL_DEPTH_TEST)
        gl.glDrawPixels(*shape, *color, colors)
        gl.glEnable(gl.GL_DEPTH_TEST)
        gl.glEndList()

    def replace_geom(self, geom: mujoco.MjvGeom) -> None:
        """Turn `geom` into a mesh that renders the cached image."""
        geom.type, geom.matid = mujoco.mjtGeom.mjGEOM_MESH, -1
        geom.dataid = self._display_list - self._first_mesh

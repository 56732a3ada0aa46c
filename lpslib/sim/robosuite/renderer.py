"""Render a simulation from a simplified copy of its model, which the physics does not use."""

import copy

import fast_simplification
import mujoco
import numpy as np

from lpslib.sim.headless import open_context, release_with
from lpslib.sim.robosuite.backdrop import Backdrop

VISIBLE_GROUP, HIDDEN_GROUP = 1, 5
# The finest detail kept at 64 pixels, in meters, and the fraction of faces kept after that.
# Grippers fill the wrist view, and mounts are in the background.
MESH_DETAIL = {"gripper": (0.0003, 0.25), "robot": (0.005, 0.125), "fixed_mount": (0.02, 0.125)}
MIN_FACE_COUNT = 150
CULLING_MARGIN = 0.02  # meters: a coarser mesh may extend beyond its bounding box


def _merge_close_vertices(
    vertices: np.ndarray, faces: np.ndarray, cell_size: float
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices in each grid cell. Seams and small parts break the simplifier."""
    cells = np.round(vertices / cell_size).astype(np.int64) @ [1, 2**20, 2**40]
    _, cluster, counts = np.unique(cells, return_inverse=True, return_counts=True)
    points = np.stack([np.bincount(cluster, axis) / counts for axis in vertices.T], axis=1)
    triangles = cluster[faces]
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    distinct = np.unique(np.sort(triangles) @ [1, 2**20, 2**40], return_index=True)[1]
    return points, triangles[distinct]


def _simplify_mesh(
    model: mujoco.MjModel, mesh: int, cell_size: float, face_fraction: float
) -> None:
    """Overwrite a mesh with a coarser, flat-shaded one."""
    first_vertex, first_face = model.mesh_vertadr[mesh], model.mesh_faceadr[mesh]
    vertices = model.mesh_vert[first_vertex:][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[first_face:][: model.mesh_facenum[mesh]]
    points, triangles = _merge_close_vertices(vertices, faces, cell_size)
    if len(triangles) > MIN_FACE_COUNT:
        target_count = max(MIN_FACE_COUNT, int(len(triangles) * face_fraction))
        points, triangles = fast_simplification.simplify(
            points, triangles, target_count=target_count
        )
    if not 0 < len(triangles) <= model.mesh_normalnum[mesh]:
        return
    corners = points[triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
    count = len(triangles)
    vertices[: len(points)], faces[:count] = points, triangles
    model.mesh_normal[model.mesh_normaladr[mesh] :][:count] = normals
    model.mesh_facenormal[first_face:][:count] = np.arange(count)[:, None]
    model.mesh_facenum[mesh] = count


def _create_simplified_model(source: mujoco.MjModel, size: int) -> mujoco.MjModel:
    model = copy.copy(source)
    model.vis.global_.offwidth = model.vis.global_.offheight = size
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.vis.quality.numslices, model.vis.quality.numstacks = 12, 4
    model.mat_reflectance[:] = 0  # reflections would be rendered before the backdrop
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    # Objects are not simplified: they are small, and it would corrupt their textures.
    details = {
        model.geom_dataid[geom]: detail
        for geom in np.flatnonzero(is_mesh & (model.geom_group == VISIBLE_GROUP))
        for part, detail in MESH_DETAIL.items()
        if model.geom(geom).name.startswith(part)
    }
    for mesh, (cell_size, face_fraction) in details.items():
        _simplify_mesh(
            model, mesh, cell_size * 64 / size, min(1, face_fraction * (size / 64) ** 0.5)
        )
    return model


def _find_static_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Return an (ngeom,) mask of the geoms that are opaque and fixed to the world."""
    material_alpha = np.append(model.mat_rgba[:, 3], 1)[model.geom_matid]  # -1 is no material
    opaque = np.minimum(model.geom_rgba[:, 3], material_alpha) == 1
    return opaque & (model.body_weldid[model.geom_bodyid] == 0)


class Renderer:
    """Renders images `size` pixels square, without shadows, reflections or multisampling."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        self._source, self._model, self._size = model, _create_simplified_model(model, size), size
        self._gl = open_context(size)
        self._context = mujoco.MjrContext(self._model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.close = release_with(self, self._gl, self._context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(self._model, maxgeom=model.ngeom + 100)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._options = mujoco.MjvOption()
        self._options.geomgroup[:] = np.arange(6) == VISIBLE_GROUP
        self._options.sitegroup[:] = self._options.tendongroup[:] = 0
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._viewport = mujoco.MjrRect(0, 0, size, size)
        self._is_static = _find_static_geoms(model)
        self._backdrops: dict[str, Backdrop] = {}

    def _find_visible_geoms(self, data: mujoco.MjData, camera: int) -> np.ndarray:
        """Return an (ngeom,) frustum mask. MuJoCo would otherwise light every vertex."""
        slope = np.tan(np.radians(self._model.cam_fovy[camera]) / 2)
        frustum_normals = np.array(
            [[1, -1, 0, 0], [0, 0, 1, -1], [slope] * 4]
        )  # each faces outward
        frustum_normals = data.cam_xmat[camera].reshape(3, 3) @ frustum_normals
        local = (
            data.geom_xmat.reshape(-1, 3, 3).transpose(0, 2, 1).reshape(-1, 3) @ frustum_normals
        ).T
        centers, half_sizes = (part.ravel() for part in np.hsplit(self._source.geom_aabb, 2))
        corner = (local * centers - abs(local) * half_sizes).reshape(4, -1, 3) @ np.ones(3)
        nearest = ((data.geom_xpos - data.cam_xpos[camera]) @ frustum_normals).T + corner
        return nearest.max(axis=0) <= CULLING_MARGIN

    def _render_geoms(
        self, data: mujoco.MjData, geoms: np.ndarray, backdrop: Backdrop | None = None
    ) -> None:
        self._model.geom_group[:] = np.where(geoms, self._source.geom_group, HIDDEN_GROUP)
        if backdrop:
            self._model.geom_group[0] = VISIBLE_GROUP  # the floor, which the backdrop replaces
        all_categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, data, self._options, None, self._camera, all_categories, self._scene
        )
        if backdrop:
            backdrop.replace_geom(self._scene.geoms[0])
        mujoco.mjr_render(self._viewport, self._scene, self._context)

    def _get_backdrop(self, data: mujoco.MjData, camera: str) -> Backdrop:
        """Return the cached static geoms, rendering them again if they or `camera` moved."""
        camera_data, is_static = data.camera(camera), self._is_static
        parts = (
            camera_data.xpos,
            camera_data.xmat,
            data.geom_xpos[is_static],
            data.geom_xmat[is_static],
        )
        pose = b"".join(part.tobytes() for part in parts)
        if camera not in self._backdrops:
            self._backdrops[camera] = Backdrop(self._context, self._size)
        if (backdrop := self._backdrops[camera]).pose != pose:
            self._render_geoms(data, is_static)
            backdrop.capture(pose)
        return backdrop

    def render_camera(self, data: mujoco.MjData, camera: str) -> np.ndarray:
        """Return the upright (size, size, 3) uint8 image of `camera` in the state `data`."""
        self._gl.make_current()
        self._camera.fixedcamid = self._model.camera(camera).id
        self._model.geom_size[:] = self._source.geom_size  # Lift's cube changes between episodes
        is_visible = self._find_visible_geoms(data, self._camera.fixedcamid)
        if self._model.body_weldid[self._model.cam_bodyid[self._camera.fixedcamid]] == 0:
            self._render_geoms(
                data, is_visible & ~self._is_static, backdrop=self._get_backdrop(data, camera)
            )
        else:
            self._render_geoms(data, is_visible)
        image = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_readPixels(image, None, self._viewport, self._context)
        return image[::-1].copy()

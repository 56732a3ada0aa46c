import numpy as np

from lpslib.episodes import Episode
from lpslib.pipeline.data_jobs import assign_cameras


def test_every_view_is_assigned_once_to_a_camera_of_the_same_type():
    pixel_values = {"left": 1, "right": 2, "wrist": 3}
    views = {name: np.full((2, 4, 4, 3), value) for name, value in pixel_values.items()}
    episodes = assign_cameras(Episode(views), ["agentview", "robot0_eye_in_hand"])
    assigned_values = [[view.max() for view in episode.frames.values()] for episode in episodes]
    assert assigned_values == [[1, 3], [2, 0]]

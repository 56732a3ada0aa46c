"""Small generated data sets in each format, whose frames encode their own indices."""

import io
import json
import zlib
from fractions import Fraction
from itertools import accumulate, pairwise, starmap

import av
import cv2
import h5py
import numpy as np
from PIL import Image

from lpslib.bench import writers

LEROBOT_CAMERAS = ("side", "top")


def make_gray_frame(index, shape=(64, 64)):
    """Return a uniform frame whose brightness encodes `index` (0 to 30) despite lossy coding."""
    return np.full((*shape, 3), 8 * index + 8, np.uint8)


def decode_frame_indices(frames):
    return [round(frame.mean() / 8) - 1 for frame in frames]


def make_shifted_frame(x, y=0.0, shape=(64, 64)):
    """Return a smooth texture, shifted right by `x` and down by `y` pixels."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((*shape, 3)), (0, 0), 2)
    texture = cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    shift = np.array([[1, 0, x], [0, 1, y]], np.float64)
    return cv2.warpAffine(texture, shift, shape[::-1], borderMode=cv2.BORDER_WRAP)


def encode_image(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def make_video(path, frames, fps=10, *, times=None, codec="libx264", rotation=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    time_base = Fraction(1, fps) if times is None else Fraction(1, 600)
    pixel_format, mirrored = options.pop("pix_fmt", "yuv420p"), options.pop("mirrored", False)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=fps, options={"g": "4"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt, stream.codec_context.time_base = pixel_format, time_base
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for step, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = (
                step if times is None else round(times[step] / time_base),
                time_base,
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def make_hdf5(path, demos, env_args=None, masks=None):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps(env_args or {"env_name": "Custom", "env_kwargs": {}})
        for index, demo in enumerate(demos):
            for key, column in demo.items():
                data[f"demo_{index}/{key}"] = column
        for mask, names in (masks or {}).items():
            file[f"mask/{mask}"] = np.array(names, dtype="S")
    return path


def make_image_demo(steps, cameras=("front",), **columns):
    video = np.stack([make_gray_frame(step % 30, (16, 24)) for step in range(steps)])
    return {
        "actions": np.arange(steps * 2.0).reshape(steps, 2),
        "obs/robot0_eef_pos": np.ones((steps, 3)),
        "obs/object": np.ones((steps, 10)),
        **{f"obs/{camera}_image": video for camera in cameras},
        **columns,
    }


def _write_lerobot_v3(root, tables, step_ranges, fps, codec):
    """Write one data file. The last episode of camera `side` starts a second video file."""
    writers.write_lerobot_info(root, "v3.0", fps, ("action", "observation.state"), LEROBOT_CAMERAS)
    writers.write_table(root / "data/0/0.parquet", [row for table in tables for row in table])
    records = [{"episode_index": index, "length": len(rows)} for index, rows in enumerate(tables)]
    step_count = step_ranges[-1].stop
    for camera, split in (("top", step_count), ("side", step_ranges[-1].start)):
        for file_index, steps in enumerate(filter(None, (range(split), range(split, step_count)))):
            frames = [make_gray_frame(step % 30) for step in steps]
            make_video(root / f"videos/{camera}/0/{file_index}.mp4", frames, fps, codec=codec)
        for record, steps in zip(records, step_ranges, strict=True):
            file_index = int(steps.start >= split)
            seconds = np.float32((steps.start - split * file_index) / fps)
            record[f"videos/{camera}/file_index"] = file_index
            record[f"videos/{camera}/from_timestamp"] = float(seconds)
    writers.write_table(root / "meta/episodes/0/0.parquet", records)


def make_lerobot(root, lengths, version="v3.0", codec="libx264", fps=30):
    """Write a data set whose frames and actions encode the global step index."""
    step_ranges = list(starmap(range, pairwise(accumulate(lengths, initial=0))))
    tables = [
        [
            {"episode_index": index, "action": [step, -step], "observation.state": [step / 2]}
            for step in steps
        ]
        for index, steps in enumerate(step_ranges)
    ]
    if version == "v3.0":
        _write_lerobot_v3(root, tables, step_ranges, fps, codec)
        return root
    writers.write_lerobot_v2(root, tables, LEROBOT_CAMERAS, fps)
    for index, steps in enumerate(step_ranges):
        frames = [make_gray_frame(step % 30) for step in steps]
        for camera in LEROBOT_CAMERAS:
            make_video(writers.get_lerobot_v2_path(root, index, camera), frames, fps, codec=codec)
    return root


def make_rlds(root, lengths):
    """Write a data set with two action columns (one compressed) and two cameras (one blank)."""
    specs = {
        "action/move": writers.build_tensor_spec(2),
        "action/grip": writers.build_tensor_spec(1, dtype="float64", encoding="zlib"),
        "observation/image": writers.build_image_spec(64, 64, 3),
        "observation/spare": writers.build_image_spec(64, 64, 3),
        "observation/state": writers.build_tensor_spec(1),
        "reward": writers.build_tensor_spec(1),
    }

    def build_record(length):
        steps = range(length)
        columns = {
            "is_first": ([int(step == 0) for step in steps], "int"),
            "action/move": (list(map(float, range(2 * length))), "float"),
            "action/grip": ([zlib.compress(np.float64(-step).tobytes()) for step in steps], "byte"),
            "observation/image": ([encode_image(make_gray_frame(step)) for step in steps], "byte"),
            "observation/spare": ([encode_image(make_gray_frame(0))] * length, "byte"),
            "observation/state": ([0.5] * length, "float"),
            "reward": ([float(step == length - 1) for step in steps], "float"),
        }
        return {f"steps/{key}": value for key, value in columns.items()}

    writers.write_rlds(
        root / "toy-train.tfrecord-00000-of-00002", specs, map(build_record, lengths)
    )
    return root

"""Minimal LeRobot and RLDS writers, which generate the inputs of benchmarks and tests."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

type Rows = list[dict[str, Any]]

LEROBOT_CHUNK_SIZE = 1000  # episodes per directory in v2


def write_table(path: Path, rows: Rows) -> None:
    """Write `rows` as a Parquet file, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def get_lerobot_v2_path(root: Path, index: int, camera: str | None = None) -> Path:
    """Return the path of episode `index`'s video, or of its table if `camera` is None."""
    name = f"{index // LEROBOT_CHUNK_SIZE}/{index}"
    return root / (f"videos/{camera}/{name}.mp4" if camera else f"data/{name}.parquet")


def write_lerobot_info(
    root: Path, version: str, fps: float, columns: Iterable[str], cameras: Iterable[str]
) -> None:
    """Write `meta/info.json` for float32 `columns` and video `cameras`."""
    is_v3 = version.startswith("v3.")
    name = "{chunk_index}/{file_index}" if is_v3 else "{episode_chunk}/{episode_index}"
    features = {column: {"dtype": "float32"} for column in columns}
    features |= {camera: {"dtype": "video"} for camera in cameras}
    info = {
        "codebase_version": version,
        "fps": fps,
        "features": features,
        "data_path": f"data/{name}.parquet",
        "video_path": f"videos/{{video_key}}/{name}.mp4",
    }
    (root / "meta").mkdir(parents=True, exist_ok=True)
    (root / "meta/info.json").write_text(json.dumps(info))


def write_lerobot_v2(
    root: Path, tables: Sequence[Rows], cameras: Iterable[str], fps: float
) -> None:
    """Write LeRobot v2.1 metadata and one table per episode.

    The caller writes each video to `get_lerobot_v2_path`.
    """
    columns = [name for name in tables[0][0] if name != "episode_index"]
    write_lerobot_info(root, "v2.1", fps, columns, cameras)
    lines = []
    for index, rows in enumerate(tables):
        write_table(get_lerobot_v2_path(root, index), rows)
        lines.append(json.dumps({"episode_index": index, "length": len(rows)}))
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))


def build_tensor_spec(
    *shape: int, dtype: str = "float32", encoding: str = "none"
) -> dict[str, Any]:
    """Return a tensor's entry in RLDS's `features.json`."""
    dimensions = list(map(str, shape))
    return {"tensor": {"shape": {"dimensions": dimensions}, "dtype": dtype, "encoding": encoding}}


def build_image_spec(*shape: int, dtype: str = "uint8") -> dict[str, Any]:
    """Return an encoded image's entry in RLDS's `features.json`."""
    return {"image": {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype}}


def _nest_specs(specs: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, spec in specs.items():
        node = root
        for part in key.split("/"):
            children = node.setdefault("featuresDict", {"features": {}})["features"]
            node = children.setdefault(part, {})
        node |= spec
    return root


def write_rlds(
    shard: Path,
    step_specs: dict[str, Any],
    records: Iterable[dict[str, Any]],
    episode_specs: dict[str, Any] | None = None,
) -> None:
    """Write one TFRecord shard, and `features.json` in the same directory.

    Args:
        shard: The shard's path, named like `NAME-SPLIT.tfrecord-00000-of-00001`.
        step_specs: Per-step feature specifications, by keys such as "observation/image".
        records: For each episode, a map from full keys such as "steps/action" to a pair of the
            values and their type: "int", "float" or "byte".
        episode_specs: Per-episode feature specifications.
    """
    from tfrecord.writer import TFRecordWriter  # tfrecord imports torch, which is slow

    specs = {"steps": {"sequence": {"feature": _nest_specs(step_specs)}}, **(episode_specs or {})}
    shard.parent.mkdir(parents=True, exist_ok=True)
    shard.with_name("features.json").write_text(json.dumps(_nest_specs(specs)))
    writer = TFRecordWriter(str(shard))
    for record in records:
        writer.write(record)
    writer.close()

"""An experiment as cells. A cell is one method, trained with one seed and evaluated on one task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice, product
from pathlib import Path, PurePosixPath
from typing import Any

from lpslib.errors import LpsError, require_choice
from lpslib.evaluate import hash_agent_config
from lpslib.evaluate.simulation import require_unseen_seeds
from lpslib.pipeline.config import ExperimentConfig
from lpslib.pipeline.evaluation_stages import define_evaluation
from lpslib.pipeline.methods import METHODS
from lpslib.pipeline.presets import get_preset
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.pipeline.training_stages import define_checkpoints
from lpslib.pipeline.user_data import UserData
from lpslib.pipeline.user_files import UserFile
from lpslib.records import Label
from lpslib.sim import BACKENDS

MAX_CELLS = 10_000
type Settings = dict[str, Any]
_CONFIG_FIELDS = ("task", "seed", "demos", "videos", "episodes", "first_seed", "image_size")
_DEFAULT_SETTINGS = {"preset": "laptop", "task": "can", "method": "bc", "backend": "fast"}
_RECORD_COLUMNS = {"task", "demos", "method", "seed"}


@dataclass(frozen=True)
class Cell:
    """One combination of an experiment's settings."""

    spec: RunSpec
    method: str
    backend: str
    file: str  # of its records, relative to the records directory

    @property
    def label(self) -> Label:
        """The columns that identify its rows in `file`."""
        config = self.spec.config
        return Label(config.task, config.demos, self.method, config.seed)

    def __str__(self) -> str:
        return "{}, {} demos, {}, seed {} in {}".format(*self.label, self.file)

    @property
    def episode_seeds(self) -> range:
        """The start states that it is evaluated on."""
        config = self.spec.config
        return range(config.first_seed, config.first_seed + config.episodes)

    @cached_property
    def evaluation_stages(self) -> list[Stage]:
        """One stage for each batch of its episodes."""
        return define_evaluation(self.spec, self.method, self.backend)

    @cached_property
    def config_hash(self) -> str:
        """The `config` column of its records."""
        stages = define_checkpoints(self.spec, self.method)
        checkpoints = {role: Path(stage.file) for role, stage in stages.items()}
        return hash_agent_config(checkpoints, self.spec.get_steering(self.method), self.backend)


def _build_config(settings: Settings) -> ExperimentConfig:
    names = *_CONFIG_FIELDS, "effort", "execute", "horizon"
    options = {name: settings.get(name) for name in names}
    preset = get_preset(settings["preset"], settings["task"])
    config = preset.with_options(methods=(settings["method"],), **options)
    if "plans" not in settings:
        return config
    family = METHODS[settings["method"]].steering
    return replace(config, steering=config.steering.with_plans(settings["plans"], family))


def _format_records_file(settings: Settings) -> str:
    try:
        name = PurePosixPath(settings["records"].format(**settings))
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise LpsError(f"records = {settings['records']!r} names no setting: {error}") from error
    if name.is_absolute() or ".." in name.parts or name.suffix != ".csv":
        raise LpsError(f"records must be a .csv file inside the records directory, not {name}")
    return str(name)


@dataclass(frozen=True)
class Experiment:
    """Tables of settings in which each list is an axis. docs/grid.md describes the format."""

    grids: list[Settings]
    task_defaults: Mapping[str, Settings] = field(default_factory=dict)
    real_video: UserData = field(default_factory=UserData)
    records: Path | None = None
    checkpoints: Path | None = None  # a directory of trained models to use instead of training
    demo_files: tuple[Path, ...] = ()  # recorded demonstrations, which replace the scripted ones

    def _read_demos(self, image_size: int) -> UserData:
        user_data = UserData()
        for path in self.demo_files:
            user_data = user_data.with_demos(UserFile.from_path(path), image_size)
        return user_data

    def _iterate_settings(self) -> Iterator[Settings]:
        for grid in self.grids:
            axes = {name: v if isinstance(v, list) else [v] for name, v in grid.items()}
            # An axis that is not a column of the records must be part of the file's name.
            names = sorted(axes.keys() - _RECORD_COLUMNS - {"records"})
            suffix = "".join(f"-{name}-{{{name}}}" for name in names if len(axes[name]) > 1)
            defaults = _DEFAULT_SETTINGS | {"records": f"{{task}}{suffix}.csv"}
            for values in product(*axes.values()):
                settings = defaults | dict(zip(axes, values, strict=True))
                yield self.task_defaults.get(settings["task"], {}) | settings

    def list_cells(
        self, filters: Mapping[str, Sequence[Any]] = {}, device: str = "cpu"
    ) -> list[Cell]:
        """Return the cells whose settings are among `filters`, with the last axis fastest."""
        combinations = list(islice(self._iterate_settings(), MAX_CELLS + 1))
        if len(combinations) > MAX_CELLS:
            raise LpsError(f"an experiment can have at most {MAX_CELLS:,} cells")
        configs = list(map(_build_config, combinations))
        combinations = [
            {name: getattr(config, name) for name in _CONFIG_FIELDS} | settings
            for config, settings in zip(configs, combinations, strict=True)
        ]
        pretraining = {METHODS[settings["method"]].pretraining for settings in combinations}
        if self.real_video.videos and "mix" not in pretraining:
            raise LpsError("no cell would use the videos in pretrain; in a grid only lps-mix does")
        for name, values in filters.items():
            if missing := set(values) - {settings.get(name) for settings in combinations}:
                raise LpsError(f"no cell of the experiment has the {name} {min(missing)}")
        read_demos = cache(self._read_demos)
        cells: dict[tuple[str, Label], Cell] = {}
        for config, settings in zip(configs, combinations, strict=True):
            if any(settings.get(name) not in values for name, values in filters.items()):
                continue
            method, backend = settings["method"], settings["backend"]
            require_choice("backend", backend, BACKENDS)
            # Only lps-mix uses the real video, so that the other methods equal those of `lps run`.
            user_data = self.real_video if METHODS[method].pretraining == "mix" else UserData()
            if self.demo_files:
                demos = read_demos(config.image_size).with_selection(config.task, config.demos)
                user_data = demos.with_videos(user_data.videos, user_data.weights)
            spec = RunSpec(config, user_data, device)
            spec.require_planar_inputs()
            require_unseen_seeds(user_data.demo_seeds, config.first_seed, config.episodes)
            cell = Cell(spec, method, backend, _format_records_file(settings))
            if cells.setdefault((cell.file, cell.label), cell) != cell:
                raise LpsError(f"two cells are both {cell}; put what differs in the file's name")
        if not cells:
            raise LpsError("no cell of the experiment has those settings")
        return list(cells.values())

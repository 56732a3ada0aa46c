"""Make a finished run the pretrained agents of its task: `python -m lpslib.studies.ship RUN`."""

import shutil
import sys
from pathlib import Path

from lpslib.agents import MANIFEST, Run
from lpslib.pipeline.outputs import RECORDS
from lpslib.records import read_records, write_records
from lpslib.store import DATA

COURSE_TASK = "can"
COURSE_STAGES = ("pretrained-sim", "alignment")  # intermediate checkpoints that the notebooks load


def publish_run(run_directory: Path) -> None:
    """Replace the task's pretrained agents and their records in `data/` with those of a run."""
    run = Run.open(run_directory)
    output_directory = DATA / "agents" / str(run.task)
    stems = {path.stem for method in run.agents for path in run.checkpoints(method).values()}
    if run.task == COURSE_TASK:
        stems.update(COURSE_STAGES)
    shutil.rmtree(output_directory, ignore_errors=True)
    (output_directory / "checkpoints").mkdir(parents=True)
    for path in (run_directory / "checkpoints").iterdir():
        if path.name.startswith(tuple(stems)):
            shutil.copy(path, output_directory / "checkpoints")
    shutil.copy(run_directory / MANIFEST, output_directory)
    records_path = DATA / "results" / f"{run.task}.csv"
    other_records = [record for record in read_records(records_path) if not run.has_record(record)]
    write_records(records_path, read_records(run_directory / RECORDS) + other_records)


if __name__ == "__main__":
    publish_run(Path(sys.argv[1]))

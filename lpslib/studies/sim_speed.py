"""Time a step on each task and arm beside stock robosuite: `python -m lpslib.studies.sim_speed`."""

from lpslib.bench.simulator import measure_step_seconds
from lpslib.records import format_markdown_table
from lpslib.sim.tasks import ARMS, ROBOSUITE_TASKS

if __name__ == "__main__":
    cases = [(task, "panda") for task in ROBOSUITE_TASKS] + [("can", arm) for arm in list(ARMS)[1:]]
    rows = [["Task", "Arm", "Fast, ms", "Stock, ms", "Ratio", "Bare physics, ms"]]
    for task, arm in cases:
        fast, stock, physics = (
            1000 * seconds for seconds in measure_step_seconds(task, arm, 64).values()
        )
        rows.append(
            [task, arm, f"{fast:.1f}", f"{stock:.0f}", f"{stock / fast:.0f}×", f"{physics:.1f}"]
        )
    print(format_markdown_table(rows))

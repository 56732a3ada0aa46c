"""Execute notebooks with papermill and store them in the form that is committed.

Usage: `python -m lpslib.lessons.publish notebooks/*.ipynb`
"""

import sys
from pathlib import Path

import nbformat
import papermill
from nbformat import NotebookNode

from lpslib.lessons.page import WIDGET_VIEW
from lpslib.store import write_atomically


def strip_execution_metadata(notebook: NotebookNode) -> NotebookNode:
    """Remove timings, injected parameters and widget state from `notebook`, in place.

    Code cells are renumbered from 1, and each `Explorer` output keeps its PNG.
    """
    notebook.cells = [
        cell
        for cell in notebook.cells
        if "injected-parameters" not in cell.metadata.get("tags", [])
    ]
    for key in ("papermill", "widgets"):
        notebook.metadata.pop(key, None)
    for cell in notebook.cells:
        cell.metadata = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
    code_cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    for execution_count, cell in enumerate(code_cells, 1):
        cell.execution_count = execution_count
        for output in cell.outputs:
            output.get("data", {}).pop(WIDGET_VIEW, None)
            if "execution_count" in output:
                output.execution_count = execution_count
    return notebook


def publish_notebook(path: Path) -> None:
    """Execute the notebook at `path` and overwrite it with the result, unless a cell fails.

    The notebook saves its figures in the directory `figures` beside its own directory.
    """
    executed = papermill.execute_notebook(
        path.resolve(),
        None,
        {"figures": "../figures"},
        cwd=path.parent,
        progress_bar={"desc": path.stem, "disable": None},
    )
    with write_atomically(path) as temporary_path:
        nbformat.write(strip_execution_metadata(executed), temporary_path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        publish_notebook(Path(name))

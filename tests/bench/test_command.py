import json
import re

import pytest

from lpslib.bench import ROWS


def test_bench_times_every_row_and_its_baseline(lps, monkeypatch):
    monkeypatch.setenv("LPS_WORKERS", "1")  # the evaluation row runs two episodes per worker
    command = "bench --json --task lift --demos 1 --plans 2 --image-size 32"
    exit_status, stdout, stderr = lps(*command.split())
    assert exit_status == 0, stderr
    rows = json.loads(stdout)["rows"]
    assert [row["name"] for row in rows] == list(ROWS)
    for row in rows:
        assert min(row["ours"], row["baseline"]) > 0
        assert row["speedup"] == row["baseline"] / row["ours"]
    # The floor is the physics alone, to which the baseline adds control and rendering.
    assert 0 < rows[0]["floor"] < rows[0]["baseline"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rows fast", "fast"),
        ("--plans 0", "plans.*0"),
        ("--demos 0", "demos.*0"),
        ("--image-size 50", "size.*50"),
    ],
)
def test_bench_rejects_an_invalid_option_in_one_line_that_names_it(arguments, message, lps):
    exit_status, _, stderr = lps("bench", *arguments.split())
    assert (exit_status, stderr.count("\n")) == (2, 1)
    assert re.search(message, stderr)

"""Intervals over seeds and start states, and the tables that are computed from them."""

from dataclasses import replace

import numpy as np
import pytest

from lpslib import results, stats
from lpslib.errors import LpsError
from lpslib.records import Record, compute_rates, read_records, write_records
from lpslib.results import Estimate, Results
from lpslib.store import DATA
from lpslib.studies import reproduction, sweeps, tables
from lpslib.studies.interval_coverage import measure_coverage
from lpslib.studies.table import Table

MUJOCO_3, MUJOCO_4 = "mujoco-3.9.0 robosuite-1.5.2", "mujoco-4.2.0 robosuite-1.5.2"


def _make_records(method, outcomes, task="can", simulator=MUJOCO_3):
    template = Record(task, 50, method, 0, 0, 0, 1, 4, "", simulator)
    return [
        replace(template, train_seed=seed, episode_seed=start, success=success)
        for seed, row in enumerate(outcomes)
        for start, success in enumerate(row)
    ]


@pytest.mark.parametrize("successes", [0, 1, 88, 150])
def test_one_seed_gives_wilsons_interval(successes):
    estimate = results.estimate_rate([(np.arange(150) < successes)[None].astype(float)])
    assert (estimate.low, estimate.high) == pytest.approx(stats.wilson_interval(successes, 150))


@pytest.mark.parametrize(
    ("task_count", "base_rate", "seed_std"), [(1, 0.5, 0.4), (1, 0.95, 0.2), (4, 0.8, 0.4)]
)
def test_intervals_cover_95_percent_when_seeds_and_start_states_both_differ(
    task_count, base_rate, seed_std
):
    coverage = measure_coverage(task_count, base_rate, seed_std, experiment_count=1000)
    assert coverage.min() >= 0.936  # 95% less two standard errors
    assert coverage.max() < 0.99


def test_the_margin_is_students_when_only_seeds_differ_and_normal_when_they_agree():
    only_seeds_differ = np.repeat([[0.0], [1.0], [1.0]], 150, axis=1)
    assert results.estimate_mean([only_seeds_differ])[2] == pytest.approx(4.303, abs=1e-3)
    seeds_agree = np.tile([0.0, 1.0], (3, 75))
    assert results.estimate_mean([seeds_agree])[2] == pytest.approx(1.960, abs=1e-3)


def test_outcomes_are_paired_by_seed_and_start_state_in_any_order():
    records, base = _make_records("a", [[1, 0, 1], [1, 1, 1]]), _make_records("b", [[0, 0, 1]])
    recorded = Results(records[::-1] + base)
    assert [arrays[0].tolist() for arrays in recorded.get_outcomes(["can"], 50, "a", "b")] == [
        [[1, 0, 1]],
        [[0, 0, 1]],
    ]
    assert recorded.get_outcomes(["can", "lift"], 50, "a") == []
    with pytest.raises(LpsError, match="different start states"):
        Results(records + base[1:]).get_outcomes(["can"], 50, "a", "b")
    with pytest.raises(LpsError, match="twice"):
        Results(records + records[:1])


def test_tasks_have_equal_weight_regardless_of_seed_count():
    assert results.estimate_rate([np.ones((3, 10)), np.zeros((1, 10))]).value == 0.5


@pytest.mark.parametrize(
    ("low", "high", "expected_prefix"),
    [(0.01, 0.1, "**reproduced"), (-0.2, 0.13, "**not"), (-0.01, 0.15, "**undecided")],
)
def test_a_verdict_follows_from_the_interval(low, high, expected_prefix):
    assert reproduction.decide_verdict(Estimate(0.05, low, high, 600, 3), 0.14).startswith(
        expected_prefix
    )


def test_the_verdict_is_undecided_with_one_seed():
    assert reproduction.decide_verdict(Estimate(0.3, 0.2, 0.4, 600, 1), 0.14).startswith(
        "**undecided"
    )


def test_a_method_that_never_fails_removes_every_failure():
    perfect, base = np.ones((3, 150)), np.tile([1.0, 1, 0], (3, 50))
    estimate = results.estimate_failures_removed([perfect], [base])
    assert 0.8 < estimate.low < estimate.value == 1
    assert results.estimate_failures_removed([base], [perfect]).format_percent() == "undefined"


def test_a_table_marks_missing_cells_and_cells_with_few_seeds():
    records = _make_records("lps-sim", [[1, 0]] * 3, "lift") + _make_records("lps-sim", [[1, 1]])
    table = reproduction.build_rate_table(Results(records), reproduction.TABLES["table_3"])
    _, lift, can, square, _, mean, counts, paper_rate = table.rows[1]
    assert (lift[:4], lift[-1], can[-1]) == ("50.0", "]", "†")
    assert (square, mean, counts, paper_rate) == ("not run", "not run", "6, 2, 0, 0", "62.4")


def test_latex_keeps_signs_and_names_as_text():
    latex = Table([["a", "b"], ["`lps-mix` − **x**", "-2.0% [-3, +1]†"]]).format_latex()
    assert r"\texttt{lps-mix} $-$ \textbf{x} & $-$2.0\% [$-$3, +1]$\dagger$ \\" in latex


def test_the_committed_tables_follow_from_the_make_records():
    stored = {f.name: f.read_text("utf-8") for f in (DATA.parent / "figures" / "tables").iterdir()}
    assert stored == tables.format_table_files(tables.build_grid_tables())


def test_the_tables_in_the_docs_follow_from_the_records_and_name_their_simulator():
    blocks = tables.format_table_blocks()
    for name, block in blocks.items():
        assert ("pymunk " if name.startswith(("pusht", "ladder")) else "MuJoCo ") in block, name
    for path in tables.PAGES:
        text = path.read_text(encoding="utf-8")
        assert "<!-- table: " in text
        assert tables.replace_table_blocks(text, blocks) == text, path.name


def test_a_caption_names_the_simulator_of_its_own_records_only():
    records = _make_records("lps-sim", [[1, 0]], simulator=MUJOCO_4) + _make_records("bc", [[1, 0]])
    table = reproduction.build_rate_table(Results(records), reproduction.TABLES["table_3"])
    assert table.caption.endswith("Simulated with MuJoCo 4.2.0, robosuite 1.5.2.")
    assert "3.9" not in table.caption


@pytest.mark.parametrize(
    ("changes", "tasks", "methods"),
    [
        ({"method": "b"}, ["can"], ["a", "b"]),
        ({"task": "lift"}, ["can", "lift"], ["a"]),
        ({"train_seed": 1}, ["can"], ["a"]),
        ({"episode_seed": 1}, ["can"], ["a"]),
    ],
)
def test_records_of_different_simulators_are_not_pooled_or_paired(changes, tasks, methods):
    [record] = _make_records("a", [[1]])
    assert Results([record, replace(record, **changes)]).get_outcomes(tasks, 50, *methods)
    mixed = Results([record, replace(record, simulator=MUJOCO_4, **changes)])
    with pytest.raises(LpsError, match=r"different simulators.*3\.9.*4\.2"):
        mixed.get_outcomes(tasks, 50, *methods)


@pytest.mark.parametrize(
    ("build", "names"),
    [
        (sweeps.build_sweep_table, ["plans-1", "plans-4"]),
        (sweeps.build_backend_table, ["backend-fast", "backend-stock"]),
    ],
)
def test_a_sweep_rejects_records_of_different_simulators(tmp_path, build, names):
    for name, simulator in zip(names, (MUJOCO_3, MUJOCO_4), strict=True):
        write_records(tmp_path / f"{name}.csv", _make_records("bc", [[1]], simulator=simulator))
    with pytest.raises(LpsError, match="different simulators"):
        build(tmp_path)


def test_tables_of_an_empty_directory_mark_every_cell_as_not_run(tmp_path):
    grid_tables = tables.build_grid_tables(tmp_path)
    assert {row[-1] for row in grid_tables["claims"].rows[1:]} == {"not run"}
    assert not any("Simulated" in table.caption for table in grid_tables.values())


@pytest.mark.parametrize("demos", [50, 100])
def test_no_modified_value_function_outperforms_bc_as_the_docs_state(demos):
    records = read_records(tables.STUDIES_DIRECTORY / "remedies.csv")
    rates = compute_rates([record for record in records if record.demos == demos])
    assert max(rates.values(), key=lambda rate: rate.rate).method == "bc"

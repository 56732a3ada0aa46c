import io
import re
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
import torch
from paths import ROOT
from PIL import Image

from lpslib.errors import LpsError
from lpslib.lessons import data, draw, exercises, futures, page, publish, solutions
from lpslib.lessons.scene import Scene
from lpslib.sim import shared_env

CHAPTERS = sorted(ROOT.glob("notebooks/*.ipynb"))


def _average_with_unstable_softmax(plans, scores, temperature):
    with np.errstate(all="ignore"):
        weights = np.exp(scores / temperature)
        return np.tensordot(weights / weights.sum(), plans, 1)


def _normalize_without_zero_guard(actions):
    with np.errstate(all="ignore"):
        return 2 * (actions - actions.min(0)) / np.ptp(actions, axis=0) - 1


INCORRECT_ANSWERS = {
    "first_steps": lambda plans, scores, execute: plans[scores.argmin(), :execute],
    "wins_and_losses": lambda steered, cloned: (steered.sum(), cloned.sum()),
    "hand_goal": lambda position, action: position + 0.05 * action[:3],
    "plan_at": lambda actions, step, horizon: actions[step : step + horizon],
    "warp_back": lambda next_frame, flow: solutions.warp_back(next_frame, flow[..., ::-1]),
    "without_camera_motion": lambda flow: flow - flow.mean((0, 1)),
    "free_nats_loss": lambda q, p: np.maximum(1, (q * np.log(q / p)).sum(1)).sum(),
    "roll_out": lambda step, state, actions: [step(state, action) for action in actions],
    "normalise": _normalize_without_zero_guard,
    "leading_actions": lambda actions: np.roll(actions, 1, axis=0),
    "implied_clean": lambda noisy, noise, alpha_bar: (noisy - (1 - alpha_bar) * noise) / alpha_bar,
    "plan_spread": lambda plans: plans.std(),
    "distance_penalty": lambda first, second: -np.square(first - second).sum(1) / 4,
    "discounted_returns": lambda r, last, g: solutions.discounted_returns(g * r, last, g),
    "cautious_choice": lambda values, caution: (values.mean(0) - caution * values.var(0)).argmax(),
    "soft_choice": _average_with_unstable_softmax,
    "limited_step": lambda last, target, max_distance: (
        last + (target - last).clip(-max_distance, max_distance)
    ),
    "first_due": lambda latency, rate: round(latency * rate),
    "paired_error": lambda a, b: np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / len(a)),
    "episodes_needed": lambda gain, disagreement: np.ceil(1.96 * (disagreement - gain**2) / gain),
}


@pytest.mark.parametrize("name", exercises.EXERCISES)
def test_grading_accepts_the_solution_and_rejects_an_incorrect_answer(name):
    def stub(*_):
        raise NotImplementedError

    assert exercises.grade_answer(name, getattr(solutions, name)) == exercises.CORRECT
    assert exercises.grade_answer(name, stub) == exercises.NOT_ATTEMPTED
    verdict = exercises.grade_answer(name, INCORRECT_ANSWERS[name])
    assert verdict.startswith(exercises.INCORRECT)
    assert exercises.EXERCISES[name].hint in verdict


def test_unknown_exercise_raises_an_error():
    with pytest.raises(LpsError, match="unknown exercise 'first_step'"):
        exercises.show_solution("first_step")


def test_each_exercise_appears_in_exactly_one_cell():
    text = "".join(path.read_text(encoding="utf-8") for path in CHAPTERS)
    assert sorted(re.findall(r'"check_answer\((\w+)\)', text)) == sorted(exercises.EXERCISES)


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
def test_stored_notebook_is_executed_under_1_mb_and_has_valid_links(path):
    notebook, text = nbformat.read(path, 4), path.read_text(encoding="utf-8")
    nbformat.validate(notebook)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code_cells for output in cell.outputs]
    assert path.stat().st_size < 1_000_000
    assert code_cells[0].metadata.tags == ["parameters"]
    assert all(cell.execution_count for cell in code_cells)
    assert not [output for output in outputs if "ename" in output or output.get("name") == "stderr"]
    assert "<Explorer" in text
    assert "vnd.jupyter.widget" not in text  # GitHub renders widget output as an error
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [link for link in links if not (path.parent / link).exists()] == []


def _plot_line(height):
    figure, axes = draw.create_panels()
    axes.plot([0, 1], [height, 1 / height])
    return figure


def test_explorer_redraws_and_provides_a_static_png():
    explorer = page.Explorer(_plot_line, height=page.create_slider([1, 2, 3], 2))
    assert explorer.image.value == page.encode_png(_plot_line(2))
    explorer.sliders["height"].value = 3
    bundle = explorer._repr_mimebundle_()
    assert bundle["image/png"] == page.encode_png(_plot_line(3)) != page.encode_png(_plot_line(2))
    assert page.WIDGET_VIEW in bundle


def test_explorer_raises_on_construction_if_a_slider_extreme_fails():
    with pytest.raises(ZeroDivisionError):
        page.Explorer(_plot_line, height=page.create_slider([0, 1, 2], 1))


def test_plot_frames_aligns_each_frame_with_its_row_and_column_labels():
    tiles = np.arange(6, dtype=np.uint8).reshape(2, 3, 1, 1, 1) * np.ones((4, 4, 3), np.uint8)
    axes = draw.plot_frames({"a": tiles[0], "b": tiles[1]}, "xyz").axes[0]
    mosaic = axes.images[0].get_array()
    tile_centers = np.ix_(axes.get_yticks().astype(int), axes.get_xticks().astype(int))
    assert mosaic[tile_centers][..., 0].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_projected_can_position_matches_the_rendered_pixels():
    env = shared_env("can", "panda", 64)
    env.reset(seed=data.UNSEEN_SEEDS[0])
    scene = Scene.from_env(env)
    red, green, _ = np.moveaxis(scene.image.astype(int), -1, 0)
    red_centroid = np.median(np.argwhere(red > 3 * green + 30), axis=0)[::-1]
    assert np.abs(scene.project_points(env.data.body("Can_main").xpos) - red_centroid).max() < 8


def test_future_frames_start_at_the_next_index_and_stay_within_the_episode(sliding):
    start_indices = futures.select_start_frames(sliding, horizon=5, stride=1)
    assert len(start_indices) == (sliding.lengths - 5 - 4).sum()
    assert torch.equal(
        futures.get_future_frames(sliding, start_indices, 5)[:, -1],
        sliding.images[start_indices + 5],
    )


def test_start_seeds_are_sorted_by_mismatch_with_the_expected_outcomes():
    outcomes = {"bc": [1, 0, 1, 0], "lps-plus": [0, 0, 1, 1], "other": [1, 1, 1, 1]}
    records = [
        SimpleNamespace(method=method, episode_seed=seed, success=success)
        for method, successes in outcomes.items()
        for seed, success in enumerate(successes)
    ]
    assert list(data.iterate_start_seeds(records, {"bc": False, "lps-plus": True})) == [3, 1, 2, 0]


def test_missing_checkpoint_error_names_the_stage():
    with pytest.raises(LpsError, match="one pretrained-eef checkpoint"):
        data.find_checkpoint("pretrained-eef")


def test_write_gif_preserves_pixels_and_duration(tmp_path):
    frames = [np.full((8, 8, 3), 255 * (step // 8), np.uint8) for step in range(16)]
    page.write_gif(tmp_path / "video.gif", frames, fps=10)
    with Image.open(io.BytesIO((tmp_path / "video.gif").read_bytes())) as gif:
        gif.seek(1)
        assert (gif.n_frames, gif.info["duration"]) == (2, 800)  # equal frames are merged
        assert np.array_equal(gif.convert("RGB"), frames[-1])


def test_publishing_stores_outputs_and_does_not_modify_a_failing_notebook(tmp_path):
    path, create_cell = tmp_path / "chapter.ipynb", nbformat.v4.new_code_cell
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    cells = [
        create_cell("figures = None", metadata={"tags": ["parameters"]}),
        create_cell("print(figures)"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    publish.publish_notebook(path)
    published = nbformat.read(path, 4)
    assert [cell.execution_count for cell in published.cells] == [1, 2]
    assert published.cells[1].outputs[0].text == "../figures\n"
    assert "papermill" not in path.read_text()

    published.cells.append(create_cell("1 / 0"))
    nbformat.write(published, path)
    original_bytes = path.read_bytes()
    with pytest.raises(Exception, match="division by zero"):
        publish.publish_notebook(path)
    assert path.read_bytes() == original_bytes

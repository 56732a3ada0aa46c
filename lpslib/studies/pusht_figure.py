"""Draw `figures/pusht.png` with the pretrained agent: `python -m lpslib.studies.pusht_figure`."""

from itertools import islice

import torch
from matplotlib.figure import Figure

from lpslib.agents import Run
from lpslib.keypoint_steering import KeypointJudge
from lpslib.plots import METHOD_COLORS, save_figure
from lpslib.rollout import iterate_decisions
from lpslib.sim import make_env
from lpslib.sim.pusht.drawing import PUSHERS, draw_state
from lpslib.sim.pusht.geometry import WORLD_SIZE
from lpslib.store import DATA
from lpslib.world_model.keypoint_encoder import KeypointEncoder

EXTENT = (0, WORLD_SIZE, WORLD_SIZE, 0)


@torch.no_grad()
def plot_decision(seed: int = 60_000, decision_index: int = 2) -> Figure:
    """Plot one state with each pusher and its keypoints, and the decision of `lps-plus` there."""
    run, env = Run.shipped("pusht"), make_env("pusht")
    agent = run.agent("lps-plus")
    encoder = KeypointEncoder.load(run.checkpoints("lps-plus")["keypoint_encoder"])
    decision = next(islice(iterate_decisions(env, agent, seed), decision_index, None))
    figure = Figure(figsize=(8, 4.1), layout="constrained")
    names = list(PUSHERS)
    panels = figure.subplot_mosaic([[*names[:2], "plan", "plan"], [*names[2:], "plan", "plan"]])
    for name in names:
        frame = draw_state(env.state(), 64, name)
        panels[name].imshow(frame, extent=EXTENT)
        x, y = encoder(torch.as_tensor(frame)[None, None])[0].T
        panels[name].scatter(x, y, s=6, color="black")
        panels[name].set(title=name, xticks=[], yticks=[])
    axes, judge, color = panels["plan"], agent.judge, METHOD_COLORS["lps-plus"]
    assert isinstance(judge, KeypointJudge)
    points = judge.model.to_points(judge.imagine(torch.as_tensor(decision.plans)))
    chosen = points[decision.scores.argmax()]
    axes.imshow(draw_state(env.state(), WORLD_SIZE), extent=EXTENT)
    axes.plot(points[:, :, 0, 0].T, points[:, :, 0, 1].T, color="black", alpha=0.2, linewidth=0.7)
    axes.plot(*chosen[:, 0].T, color=color, linewidth=2, label="chosen path")
    axes.scatter(*chosen[-1, 1:].T, color=color, marker="x", label="imagined keypoints", zorder=3)
    axes.set(xlabel="x, world units", ylabel="y, world units", xlim=EXTENT[:2], ylim=EXTENT[2:])
    axes.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    save_figure(plot_decision(), DATA.parent / "figures" / "pusht.png")

"""Write the optical flow of a video or an episode, in pixels at its own size."""

import argparse
from contextlib import closing
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps flow` to `parser`."""
    parser.add_argument("path", type=Path, help="a video, a directory of frames, or a data set")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.npy", help="(frames - 1, H, W, 2) float32"
    )
    parser.add_argument(
        "--video", type=Path, metavar="FILE.mp4", help="also write a color-coded video"
    )
    parser.add_argument(
        "--episode", type=int, help="zero-based episode index, required if there are several"
    )
    parser.add_argument("--camera", help="camera name, required if there are several")
    parser.add_argument(
        "--crop",
        default="full",
        help="full (the default), center, or LEFT:TOP:RIGHT:BOTTOM in fractions of the view",
    )
    parser.add_argument(
        "--estimator",
        choices=("dis", "raft"),
        default="dis",
        help="OpenCV's DIS (the default), or torchvision's learned RAFT",
    )


def run(args: argparse.Namespace) -> None:
    """Write the selected clip's flow to `args.out`, and its visualization to `args.video`."""
    from lpslib.formats import flow_file
    from lpslib.formats.checks import require_output
    from lpslib.formats.sources import open_clip
    from lpslib.images import crop_image, parse_crop

    crop = parse_crop(args.crop)
    require_output(args.out, (".npy",), args.path)
    if args.video:
        require_output(args.video, (".mp4",), args.path)
    source, index, camera = open_clip(args.path, args.episode, args.camera)
    with closing(source):
        frames = (crop_image(image, crop) for _, image in source.read_frames(index, camera))
        shape = flow_file.write_flow(args.out, frames, source.stored_lengths[index], args.estimator)
    print(f"{args.out}: flow of shape {shape}")
    if args.video:
        flow_file.write_flow_video(args.out, args.video, source.get_episode_fps(index))
        print(f"{args.video}: hue is direction, and saturation is speed")

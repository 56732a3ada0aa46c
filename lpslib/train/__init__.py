"""The training loop, with the checkpoints that it writes and the data sets that it samples."""

from lpslib.train.loop import (
    History,
    Losses,
    Schedule,
    Updater,
    has_bfloat16,
    mixed_precision,
    train,
)

__all__ = ["History", "Losses", "Schedule", "Updater", "has_bfloat16", "mixed_precision", "train"]

"""Process roles under `torchrun`, read from its environment variables."""

import os


def is_distributed() -> bool:
    """Return whether `torchrun` started this process as one of several."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def is_main_process() -> bool:
    """Return whether this is the one process that writes checkpoints and the model."""
    return not is_distributed() or os.environ["RANK"] == "0"

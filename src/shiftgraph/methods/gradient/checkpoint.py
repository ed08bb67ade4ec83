"""The file from which interrupted training resumes."""

import io
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import nn

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.atomic_write import validate_output_file, write_atomically
from shiftgraph.utils.distributed import is_main_process
from shiftgraph.utils.progress import logger


@dataclass(frozen=True)
class TrainerState:
    """Everything that the next training step depends on, apart from its index.

    Attributes:
        run_id: Identifies the data and the settings, so that another run's file is rejected.
    """

    run_id: str
    modules: nn.Module
    optimizer: torch.optim.Optimizer
    generator: torch.Generator


@dataclass
class CheckpointFile:
    path: Path

    def restore(self, state: TrainerState) -> int:
        """Load the file into `state`, and return the next step. With no file, return 0.

        Raises:
            ShiftgraphError: The file is damaged or belongs to another run, or cannot be written.
        """
        validate_output_file(self.path)
        if not self.path.exists():
            return 0
        saved = self._read(state.run_id)
        state.modules.load_state_dict(saved["modules"])
        state.optimizer.load_state_dict(saved["optimizer"])
        state.generator.set_state(saved["random"])
        logger.info("Resuming from step %d of %s.", saved["step"], self.path)
        return saved["step"]

    def save(self, state: TrainerState, next_step: int) -> None:
        """Replace the file atomically. Under `torchrun`, only the main process writes."""
        if not is_main_process():
            return
        saved = {
            "run": state.run_id,
            "modules": state.modules.state_dict(),
            "optimizer": state.optimizer.state_dict(),
            "random": state.generator.get_state(),
            "step": next_step,
        }
        # Through memory, so that a full disk raises OSError and not PyTorch's RuntimeError.
        content = io.BytesIO()
        torch.save(saved, content)
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())

    def _read(self, run_id: str) -> dict[str, Any]:
        try:
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            is_same_run = saved["run"] == run_id
        except (UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError):
            is_same_run = False
        if not is_same_run:
            raise ShiftgraphError(
                f"{self.path} is not a checkpoint of this data and these settings. "
                "Delete it, or name another file."
            )
        return saved

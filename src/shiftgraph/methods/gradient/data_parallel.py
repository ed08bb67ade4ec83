"""Data-parallel training under `torchrun`: each rank samples its own batches of one model."""

import atexit
from collections.abc import Callable, Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shiftgraph.utils.rng import draw_seed

LossFunction = Callable[[int], Tensor]  # step index -> losses


class _LossModule(nn.Module):
    """A loss function as a module, which is what `DistributedDataParallel` wraps."""

    def __init__(self, modules: nn.Module, compute_losses: LossFunction) -> None:
        super().__init__()
        self.trained_modules = modules
        self.compute_losses = compute_losses

    def forward(self, step: int) -> Tensor:
        return self.compute_losses(step)


def distribute_loss_function(
    modules: nn.Module, compute_losses: LossFunction, generator: torch.Generator
) -> LossFunction:
    """Return `compute_losses` with the gradients of `modules` averaged over all ranks.

    Reseeds `generator` with a different seed in each rank, so that their batches differ.
    """
    if not dist.is_initialized():
        dist.init_process_group("nccl" if next(modules.parameters()).is_cuda else "gloo")
        atexit.register(dist.destroy_process_group)
    generator.manual_seed(draw_seed(generator) + dist.get_rank())
    return DistributedDataParallel(
        _LossModule(modules, compute_losses),
        find_unused_parameters=True,  # a training stage may use only part of the network
        broadcast_buffers=False,
    )


def average_across_ranks(tensors: Iterable[Tensor]) -> None:
    """Replace each tensor, in place, with its mean over all ranks."""
    for tensor in tensors:
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()

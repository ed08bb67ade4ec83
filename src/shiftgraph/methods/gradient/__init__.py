"""Methods trained by gradient descent: the only part of `methods` that requires PyTorch."""

from shiftgraph.utils.extras import require_extra

require_extra("torch", "A method that trains by gradient descent")

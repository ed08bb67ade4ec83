"""Scaled dot-product attention, by whichever kernel is faster."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# The token counts at which unfused attention is used for inference. With fewer tokens it saves
# little and its rounding errors average out less. With more, its score matrix is too large.
_MIN_UNFUSED_TOKENS = 192
_MAX_UNFUSED_TOKENS = 1024


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return the attention output. All have shape (n_images, n_heads, n_tokens, head_size).

    On a CPU in bfloat16, two matrix products take under half the time of PyTorch's fused kernel,
    and their gradient a quarter.
    """
    token_count = key.shape[2]
    min_token_count = 0 if key.requires_grad else _MIN_UNFUSED_TOKENS
    is_cpu_bfloat16 = key.is_cpu and key.dtype == torch.bfloat16
    if not (is_cpu_bfloat16 and min_token_count <= token_count <= _MAX_UNFUSED_TOKENS):
        return scaled_dot_product_attention(query, key, value)
    # The softmax is invariant to the mean key, which would make the scores too large for bfloat16.
    centred_key = key - key.mean(2, keepdim=True)
    scores = (query * query.shape[3] ** -0.5) @ centred_key.mT
    return scores.softmax(-1) @ value

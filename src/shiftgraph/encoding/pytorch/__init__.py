"""The PyTorch implementation of encoders: timm architectures, GPUs and fine-tuning."""

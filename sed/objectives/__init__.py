"""Losses and pretext tasks. The three functions here serve a training loop of one's own."""

from sed.objectives.jitter import block_shuffle, frame_shuffle
from sed.objectives.set_loss import set_loss

__all__ = ["block_shuffle", "frame_shuffle", "set_loss"]

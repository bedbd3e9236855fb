"""Spectrograms, for the encoders that read any. Nothing here is trained."""

"""Augmentations, a module each."""

"""Augmentations of a batch's audio, features and labels."""

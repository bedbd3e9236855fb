"""Losses and pretext tasks, a module each."""

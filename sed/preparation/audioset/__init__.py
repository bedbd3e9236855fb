"""Fetching the clips that a corpus takes from AudioSet, whose audio is only on YouTube."""

"""Pretext tasks and losses."""

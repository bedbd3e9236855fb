"""Metrics. No torch."""

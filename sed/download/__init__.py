"""Fetching corpora and published weights."""

"""Checkpoints of the published systems' own code, as our models. docs/convert.md describes them."""

"""A module per command: options and wiring."""

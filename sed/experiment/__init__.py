"""The work of the stages: building a phase, tuning, export and decoding; provenance and leaks."""

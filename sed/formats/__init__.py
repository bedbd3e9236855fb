"""Audio, label and score files. No torch."""

"""The noise schedule and the DDIM sampler."""

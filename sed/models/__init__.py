"""The network and its parts: front ends, encoders, context networks and heads."""

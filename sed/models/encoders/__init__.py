"""Encoders turn audio into frames. A module each."""

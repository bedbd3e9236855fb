"""Frame heads, and the decoders that output whole events."""

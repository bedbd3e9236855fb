"""Windows, stitching, post-processing and the exported model."""

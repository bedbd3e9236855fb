"""Windows, stitching, post-processing and the detector, over a back end. No torch."""

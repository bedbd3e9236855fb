output: events  # events come from the frame head, the decoder or both
noise_draws: 3  # draws whose proposals are pooled
clean_estimate: table  # what DDIM takes for the clean latents
vote: true  # aid: overlapping proposals agree on boundaries and confidence
max_overlap: 0.1  # IoU above which the weaker of two proposals of a class goes; 1 keeps all
threshold: 0.3  # where it is not tuned
tune: [thresholds, deep_boxes]  # fitted: dev's 2 events are too few to choose among all filters

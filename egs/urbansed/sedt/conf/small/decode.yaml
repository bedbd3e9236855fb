noise_draws: 1
clean_estimate: embedding

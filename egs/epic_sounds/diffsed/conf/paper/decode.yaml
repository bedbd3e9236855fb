output: events
sampling_steps: 1
recognise_by: tags

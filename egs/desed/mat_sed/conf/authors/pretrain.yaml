mask_inputs: false  # the code masks a copy of the frames, and then reads the frames

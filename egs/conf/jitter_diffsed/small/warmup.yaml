decoder: none
output: frames

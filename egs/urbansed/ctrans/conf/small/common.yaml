# The small CRNN with a transformer in the GRU's place.
include: ../../../crnn/conf/small
method: CTrans
context: tag_token
frame_head: linear
pooled_weight: 0  # the token gives the tags

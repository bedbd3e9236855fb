# The same first round, and then BEATs in place of ATST-Frame.
include: ../paper
encoder: beats

# MAT-SED as published.
include: ../../../jitter/conf/paper
method: MAT-SED

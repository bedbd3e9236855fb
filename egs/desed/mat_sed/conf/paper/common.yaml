# MAT-SED as its paper means it; conf/authors has the code's quirks.
include: ../../../jitter/conf/paper
method: MAT-SED

include: ../../../jitter/conf/small
method: MAT-SED

# The small encoder is a CNN whose frames are added to a pretrained network's, as PMAM's are.
include: ../../../jitter/conf/small
method: PMAM

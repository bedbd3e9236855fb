# SSAST, sized for two CPU cores. It is trained as the small ASF is.
include: [../paper, ../../../asf/conf/small]
ssast_width: 128
ssast_layers: 2
ssast_seconds: 0

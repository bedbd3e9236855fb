include: ../../../../conf/diffsed/small
window_seconds: 5.12

# DiffSED as published.
include: ../../../../conf/diffsed/paper
batch: [train=64]

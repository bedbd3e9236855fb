# JiTTER as its authors' code trains it, quirks included. docs/jitter.md lists what still differs.
include: [../paper, quirks.yaml]

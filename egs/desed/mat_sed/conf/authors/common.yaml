# MAT-SED as its released code trains it, quirks included. docs/jitter.md lists what still differs.
include: [../paper, ../../../jitter/conf/authors/quirks.yaml]

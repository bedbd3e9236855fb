"""The ten gated convolutions that run beside PaSST in PMAM."""

from sed.models.encoders.crnn import CrnnEncoder


class PmamCnn(CrnnEncoder):
    name = "pmam_cnn"
    factors = (1, 1, 2, 2, 4, 4, 8, 8, 16, 24)
    pools = ((2, 2), (1, 1), (2, 2), (1, 1), (1, 2), (1, 2), (1, 2), (1, 2), (1, 2), (1, 1))

"""The linear frame head with no tagger beside it: a clip's tags are its pooled frame scores."""

from sed.models.heads.linear import FrameHead


class PooledHead(FrameHead):
    name = "pooled"
    tags_clips = True

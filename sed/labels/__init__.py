"""From label files to annotations of given recordings and classes. The formats lie below."""

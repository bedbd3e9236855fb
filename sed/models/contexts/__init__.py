"""Context networks, which relate the frames to each other. A module each."""

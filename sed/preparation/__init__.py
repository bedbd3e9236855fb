"""From a corpus or a user's folders to checked data folders. No torch."""

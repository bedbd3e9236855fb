"""A user's own recordings: finding their labels, and writing a recipe that fits them."""

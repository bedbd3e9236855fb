"""Front ends, encoders, context networks, heads and the query decoder."""

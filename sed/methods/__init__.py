"""What is trained: a model with its loss and its optimiser groups."""

"""What the model sees: the prompt, the two tools and their answers."""

"""The steps that tasks are composed of. Each writes a few lines of `forward`, and says what they do."""

"""One episode, offered to a coding agent over the Model Context Protocol."""

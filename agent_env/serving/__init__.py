"""`agent-env serve`: scoring and episodes over HTTP. Needs the extra `serve`."""

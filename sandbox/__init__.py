"""The scoring worker and its isolation. docs/architecture.md says which folder is trusted."""

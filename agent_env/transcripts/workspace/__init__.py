"""Follows what a coding agent did to its files. Nothing here runs a command or touches a real file."""

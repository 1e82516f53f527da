"""Writes new tasks as text, by composing the steps that real models are made of. Nothing here runs one."""

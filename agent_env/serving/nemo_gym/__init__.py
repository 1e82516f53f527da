"""NeMo Gym's resources-server protocol, which verifiers speaks too."""

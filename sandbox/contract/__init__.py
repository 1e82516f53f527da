"""What the processes of a worker agree on: messages, shared memory and the rules for running a model."""

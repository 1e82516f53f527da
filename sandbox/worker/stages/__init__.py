"""The stages of a job. `contract.stages` says what each needs of the device."""

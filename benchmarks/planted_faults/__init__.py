"""Plants faults in honest kernels, and counts how many the judge catches."""

"""Untrusted. Shares a process with the submission, so anything it reports may be a lie."""

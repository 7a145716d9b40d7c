"""Finding the release or commit at which a case's diagnosis changes.

The probes and what they import also run inside the environments under test, so this file imports nothing.
"""

"""Finding the release or commit at which a case's diagnosis changes.

`probe` and `verdict` also run inside the environments under test, so this file imports nothing.
"""

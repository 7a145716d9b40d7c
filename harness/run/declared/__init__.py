"""The cases that a module declares, wherever it keeps them. Needs only NumPy and the standard library."""

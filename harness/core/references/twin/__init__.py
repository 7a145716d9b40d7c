"""A plain implementation of the same function as the source of truth. docs/method.md derives the limits."""

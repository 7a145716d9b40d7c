"""The user's function and arrays, presented as a function of flat vectors."""

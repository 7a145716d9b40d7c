"""Finite differences as a source of truth: what a derivative should be, how surely, and where the backend's differs.

`line` samples the function, and `ladder` turns the samples into a slope with an error bound. `modes` gives the
backend's slope, and `projection` compares the two. `moves` chooses the directions, and `search` takes more of them
until each array is resolved or, by `zero`, shown to have no slope. `fault_search` follows a mismatch down to one entry,
and rules out the innocent `explanations` before it is called a fault.
"""

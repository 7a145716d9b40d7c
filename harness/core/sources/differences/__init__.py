"""The finite-difference oracle: what a derivative should be, how surely, and where the backend's differs.

`line` samples the function, `ladder` turns samples into a slope with an error bound, `verdict` compares that with
the backend's slope, `survey` chooses what to compare, `inquiry` follows up a disagreement, and `excuses` holds the
innocent explanations that are ruled out before anything is called a fault.
"""

"""Whether two numbers agree beyond their noise.

`noise` measures what comes out afresh at nearby inputs, and `compare` holds one array to another. `search` holds a
derivative to finite differences: `moves` chooses its directions, `line` samples the function along one, `ladder` gives
the slope with a bound, `look` sets the backend's slope beside it, and `second_look` must fail to explain a mismatch.
"""

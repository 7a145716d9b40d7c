"""The part that decides verdicts. It imports NumPy and the standard library, and nothing else."""

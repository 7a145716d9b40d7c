"""The part of a sweep that runs in workers: it checks saved calls, and points that are made from them."""

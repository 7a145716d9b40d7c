"""Watching unchanged training code: a block of it, or a whole script."""

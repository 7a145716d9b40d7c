"""tinygrad: its adapter and its profile."""

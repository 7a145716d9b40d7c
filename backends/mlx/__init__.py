"""MLX: its adapter and its profile."""

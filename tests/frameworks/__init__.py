"""Tests that need TensorFlow, MLX or tinygrad. Each file is skipped without its framework."""

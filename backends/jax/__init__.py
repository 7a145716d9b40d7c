"""The jax backends."""

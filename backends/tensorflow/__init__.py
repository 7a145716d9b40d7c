"""TensorFlow: its adapter and its profile."""

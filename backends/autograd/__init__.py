"""The autograd backends."""

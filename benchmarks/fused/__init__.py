"""Fused kernels, sound and faulty, each with a plain twin."""

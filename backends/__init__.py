"""Adapters for AD frameworks. Each is loaded by import string, so nothing here imports a framework early."""

"""Seeded random programs, each with one planted derivative fault. Nothing here uses gradconform."""

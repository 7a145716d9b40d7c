"""Deciding what a run will do: its cases, settings and expected results."""

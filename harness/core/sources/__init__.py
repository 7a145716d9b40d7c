"""The sources of truth: finite differences, the function in float64, and a reference that the user gives."""

"""The part of a sweep that runs beside the tests: it wraps a package, and saves some of its calls."""

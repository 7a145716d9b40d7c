"""The built-in suites. Each subpackage is one suite and offers `cases()`."""

"""What a backend supplies to the core. Interfaces and plain data only."""

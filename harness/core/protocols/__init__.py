"""What a backend supplies to the core, and the vectors that its arrays are read into."""

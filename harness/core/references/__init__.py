"""What a derivative is compared with: differences, the function in float64, a twin, or given numbers."""

"""What goes into a check and what comes out: cases, options, evidence, results and errors."""

"""Known failures: reading the files that list them, holding results to them, and bringing them up to date."""

"""Views of saved results. Nothing here runs a check."""

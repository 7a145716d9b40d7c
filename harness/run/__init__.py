"""Running one case on one backend, with its optional input search and import check."""

"""The checks, one to a file. Each is a function from a trial to findings; `steps` says in which order they run."""

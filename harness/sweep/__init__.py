"""Finding a library's wrong derivatives from the calls that its ordinary tests make."""

"""Packages of rules for thread E. Importing a `replaces_` module spoils multiplication for the whole process."""

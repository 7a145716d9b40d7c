"""Recording the forward operations of running code, and replaying them as a pure function of its parameters."""

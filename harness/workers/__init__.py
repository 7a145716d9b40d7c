"""Running cases in spawned processes, so that whatever one does costs only its own result."""

"""Following torch training code from its backward passes to its updates, for `watch` and `check_step`."""

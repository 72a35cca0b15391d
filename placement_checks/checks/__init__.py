"""Pure functions from evidence to findings. `built_in/` has the checks, and `judge` runs them."""

"""DAGs: admission, and a plan that follows the run."""

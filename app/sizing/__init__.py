"""Memory grids, budgets and the optimiser. Pure: no HTTP, SQL or clock."""

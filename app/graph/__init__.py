"""The DAG model, its validation, identity and planner. Pure: no HTTP, SQL or clock."""

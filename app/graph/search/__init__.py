"""The search behind `app.graph.planner`, which is the only module that imports it."""

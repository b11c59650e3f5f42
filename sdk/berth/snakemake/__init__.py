"""The executor for Snakemake: a run is one open, learning DAG."""

"""What if: past jobs, run through the real engine in simulated time. No live ledger is changed."""

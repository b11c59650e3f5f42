"""Snakemake as it runs one attempt of a job on a node.

Left to itself it would run a rule's `retries` right there, with more resources than were booked.
"""

if __name__ == "__main__":
    from snakemake.cli import main
    from snakemake.jobs import Job

    Job.restart_times = 0
    main()

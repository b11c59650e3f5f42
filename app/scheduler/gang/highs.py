"""HiGHS, set up to give the same answer every time: one thread, and no limit that reads a clock."""

from typing import Any


def new_solver(**options: float | str) -> Any:
    """The import waits until here, as most servers never meet a gang that needs it."""
    import highspy

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in {"output_flag": False, "threads": 1, **options}.items():
        solver.setOptionValue(name, value)
    return solver

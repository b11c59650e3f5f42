"""A configuration, and its text: whole MB, comma separated, the driver first."""

import re
from typing import NamedTuple

from app.errors import quoted

_MOST_SIZES = 100
"""More than any grid has. Each different size is counted against every kind of node."""
_WHOLE_MB = re.compile(r"0*[1-9][0-9]{0,9}")


class Config(NamedTuple):
    driver_mb: int
    workers_mb: tuple[int, ...] = ()
    """One heap for each slot."""

    def __str__(self) -> str:
        return ",".join(map(str, (self.driver_mb, *self.workers_mb)))

    @classmethod
    def parse(cls, text: str, slots: int) -> "Config":
        """Raises ValueError with what to change."""
        if (given := text.count(",")) != slots:
            raise ValueError(
                f"the program has {slots} slot{'s' * (slots != 1)} and this gives {given}; "
                "write the driver's size and then one for each slot, with commas between"
            )
        sizes = [size.strip() for size in text.split(",")]
        for size in sizes:
            if len(size) > 20 or not _WHOLE_MB.fullmatch(size):
                raise ValueError(f"{quoted(size)} is not a size; write whole MB above zero, such as 2048")
        driver_mb, *workers_mb = map(int, sizes)
        if len(set(workers_mb)) > _MOST_SIZES:
            raise ValueError(f"give at most {_MOST_SIZES} different worker sizes")
        return cls(driver_mb, tuple(workers_mb))

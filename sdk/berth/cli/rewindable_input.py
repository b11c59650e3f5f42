"""Standard input for a command that may run again. Without it, a requeued `bash` would run nothing."""

import itertools
import os
import stat
import sys
import threading
from contextlib import suppress

MOST_BYTES = 64 * 2**20
_PIECE_BYTES = 262_144
_TICK_SECONDS = 0.1


class RewindableInput:
    """A file is read again, and what came through a pipe is kept. A terminal is left as it is."""

    def __init__(self) -> None:
        mode = os.fstat(0).st_mode if sys.__stdin__ else 0
        self._offset = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        self._source = os.dup(0) if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) else None
        self._pieces: list[bytes] = []
        self._size = self._runs = 0
        self._reading = threading.Lock()
        self.rewind()

    def rewind(self) -> bool:
        """Put this process's input back to its beginning. False if there was too much to keep."""
        self._runs += 1
        if self._size > MOST_BYTES:
            return False
        if self._offset is not None:
            os.lseek(0, self._offset, os.SEEK_SET)
        elif self._source is not None:
            near, far = os.pipe()
            os.dup2(near, 0)
            os.close(near)
            threading.Thread(target=self._feed, args=(self._source, far, self._runs), daemon=True).start()
        return True

    def _feed(self, source: int, pipe: int, run: int) -> None:
        with suppress(OSError), os.fdopen(pipe, "wb") as output:
            for index in itertools.count():
                if not (piece := self._piece(source, index)):
                    return
                output.write(piece)
                output.flush()
                if self._size > MOST_BYTES and run == self._runs:
                    self._pieces[index] = b""

    def _piece(self, source: int, index: int) -> bytes:
        """An earlier run's thread may be waiting in `read`, which must not hold up the kept pieces."""
        while index == len(self._pieces):
            if self._reading.acquire(timeout=_TICK_SECONDS):
                try:
                    if index == len(self._pieces):
                        self._pieces.append(piece := os.read(source, _PIECE_BYTES))
                        self._size += len(piece)
                finally:
                    self._reading.release()
        return self._pieces[index]

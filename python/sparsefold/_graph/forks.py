"""Makes a fork wait for the native calls and traces of other threads.

A child has only the thread that forked. Any lock that another held, in Dynamo, in a network or here, would
stay locked in the child for ever.
"""

from __future__ import annotations

import os
import threading


class _Gate:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._changed, self._forks = threading.Condition(threading.Lock()), 0
        # A thread appears once for each call that it is inside.
        self._inside = [thread for thread in getattr(self, "_inside", ()) if thread == threading.get_ident()]

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            while self._forks and thread not in self._inside:
                self._changed.wait()
            self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._inside.remove(threading.get_ident())
            if self._forks:
                self._changed.notify_all()

    def _close(self) -> None:
        with self._changed:
            self._forks += 1
            # A thread that forks from inside may hold a lock for which the others wait.
            self._changed.wait_for(lambda: not self._inside or threading.get_ident() in self._inside)

    def _open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


NO_FORK = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=NO_FORK._close, after_in_parent=NO_FORK._open, after_in_child=NO_FORK._reset)

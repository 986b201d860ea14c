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
        # A call announces itself before it looks for a fork, and a fork before it looks for calls. So one
        # of the two sees the other, and the usual call takes no lock.
        thread = threading.get_ident()
        self._inside.append(thread)
        while self._forks and self._inside.count(thread) == 1:
            self.__exit__()
            with self._changed:
                self._changed.wait_for(lambda: not self._forks)
            self._inside.append(thread)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(threading.get_ident())
        if self._forks:
            with self._changed:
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

"""What Dynamo gets wrong or leaves unguarded. A backend calls this while the trace is still open."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Callable
from types import CodeType

import torch
from torch import nn

from .._torch import internals
from .nodes import Refusal, user_line


def cover(model: nn.Module) -> Callable[[], bool]:
    """Refuses a trace that would be wrong, or adds to its guards. It returns one more guard."""
    used = internals.used_by_trace()
    if used is None:
        raise Refusal(f"torch {torch.__version__} does not say what a trace has used")
    objects, codes = used
    if any(isinstance(each, deque) and each.maxlen is not None for each in objects):
        raise Refusal("it uses a deque with a maxlen, which Dynamo takes to be unbounded")
    for code in codes:
        line = user_line([(code.co_filename, code.co_firstlineno)])
        if line and "move_to_end" in code.co_names:
            raise Refusal(f"it calls move_to_end, which Dynamo does not repeat, in the function{line}")
    # Dynamo does not guard on the absence of a key whose KeyError was caught.
    if any(user_line([(code.co_filename, 0)]) and _has_handler(code) for code in set(codes)):
        internals.guard_all_keys()

    # Nor does it guard on the methods of torch's own classes.
    classes = [*{type(module) for module in model.modules()}]
    forwards = [each.forward for each in classes]
    return lambda: [each.forward for each in classes] == forwards


def _has_handler(code: CodeType) -> bool:
    return any(step.opname in ("PUSH_EXC_INFO", "SETUP_FINALLY") for step in dis.get_instructions(code))

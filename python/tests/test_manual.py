"""The programs in the manual."""

import re

import pytest

from samples import TESTS


@pytest.mark.parametrize("page", ["pytorch", "minkowski", "torchsparse", "flex-gemm", "training"])
def test_the_first_program_of_each_front_computes_something(page):
    text, names = (TESTS.parents[1] / "docs" / f"{page}.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    result = next(names["model"].parameters()).grad if "model" in names else names["output"]
    assert result.isfinite().all()
    assert result.any()

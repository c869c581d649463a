"""The tests that the manual shows must pass, and not only be defined."""

import re
from pathlib import Path


async def test_the_manuals_tests_pass():
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    defined: dict = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), defined)
    tests = [test for name, test in defined.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        await test()

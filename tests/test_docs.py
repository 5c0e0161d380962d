import re

from smcbandit.wire.rejections import Reason
from tests.support.environment import ROOT


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = []
    exec(example, {"print": printed.append})
    assert printed[0]["a"] > 0.8


def test_every_reason_for_a_rejection_is_documented():
    text = (ROOT / "docs" / "messages.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in text] == []

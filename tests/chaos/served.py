"""The shop, as a rig's worker processes load it."""

import os
from pathlib import Path

from tests.chaos.shop import build

app = build(os.environ["TEST_APP"], Path(os.environ["TEST_FOLDER"]))

"""An example keeps its own name, so each run gets a database of its own, and the rig's topics and group."""

from contextlib import closing

import pytest

from onceward.kafka.topics import CONFIGS
from tests.rig import Rig
from tests.servers import scratch_database


@pytest.fixture
def rig(kafka, postgres, tmp_path):
    with scratch_database(postgres) as database, closing(Rig(kafka, database, tmp_path)) as rig:
        rig.options |= {f"{topic}_topic": f"{rig.name}.{topic.replace('_', '-')}" for topic in CONFIGS}
        rig.options["group"] = rig.name
        yield rig

"""Where the process's logs go."""

import logging


def configure() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # It logs every retry of an outage that the worker reports once, and at DEBUG whole records.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

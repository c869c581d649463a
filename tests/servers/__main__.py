"""`python -m tests.servers`: keep Kafka and PostgreSQL up, so that test runs need not start them."""

import shlex
import signal
import sys
from contextlib import suppress

from tests.servers.process import ServerUnavailable
from tests.servers.resolve import KAFKA_VARIABLE, POSTGRES_VARIABLE, kafka_server, postgres_server


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), kafka_server() as bootstrap, postgres_server() as url:
            print(f"export {KAFKA_VARIABLE}={shlex.quote(bootstrap)}")
            print(f"export {POSTGRES_VARIABLE}={shlex.quote(url)}", flush=True)
            while True:
                signal.pause()
    except ServerUnavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

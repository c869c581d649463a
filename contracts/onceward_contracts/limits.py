"""Every limit on what users send and handlers write."""

ID_BYTES_MAX = 256
# With its key and headers, a record of this size still fits a broker's default of 1 MiB.
RECORD_BYTES_MAX = 1_000_000
RESULT_BYTES_MAX = 900_000
ERROR_BYTES_MAX = 64_000
STATE_BYTES_MAX = 16_000_000
# All that one handler may emit and send together, since it goes into a single commit.
OUTPUT_BYTES_MAX = 64_000_000
HEADER_BYTES_MAX = 1024
NESTING_MAX = 128
EPOCH_MAX = 2**63 - 1
BLOCKS_MAX = 10_000
METADATA_ENTRIES_MAX = 16
METADATA_VALUE_BYTES_MAX = 1024
METADATA_BYTES_MAX = 4096
TIMERS_MAX = 10_000
DELAY_SECONDS_MAX = 100 * 365 * 86_400

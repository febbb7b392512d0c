"""The stated limits on what users hand in. Arguments and results are bounded by the cluster's MAX_MESSAGE_BYTES."""

NAME_LENGTH = 200
SHORT_NAME_LENGTH = 100  # lanes and clusters
KEY_LENGTH = 255
TAGS = 20
NESTING = 50
INTEGER_BITS = 8192
COUNT = 1_000_000  # retries, and the N of a concurrency limit
RATE = 100_000
RETRY_DELAYS = 100
LOG_LINES = 1000
LOG_LINE_LENGTH = 4000
ERROR_LENGTH = 2000
TRACEBACK_LENGTH = 20_000
PROGRESS_MESSAGE_LENGTH = 500
STEPS = 10_000  # of one job, and signals to one
JOINED = 100_000
BACKFILL = 10_000
IMPORT_BYTES = 32 * 1024 * 1024

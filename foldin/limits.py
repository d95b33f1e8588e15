"""Bounds on input, set above real use. Lengths are in characters."""

BODY_BYTES = 32 * 2**20
BATCH_RECORDS = 10_000
ID_LENGTH = 512  # at four bytes a character, still inside Postgres's limit on an index key
NAME_LENGTH = 256
VALUE_LENGTH = 4_096
TEXT_LENGTH = 100_000
FIELDS_PER_RECORD = 256
VALUES_PER_RECORD = 4_096
ATTRIBUTE_DEPTH = 8
VECTOR_LENGTH = 4_096
WEIGHT = 1e6
NUMBER = 2**63 - 1
RANKING_DEPTH = 10_000  # offset + n
RANKING_LENGTH = 1_000
IDS_PER_QUERY = 10_000
FILTER_DEPTH = 16
FILTER_CLAUSES = 256
REQUESTS_IN_FLIGHT = 1_024
FILTER_VALUES = 10_000  # in all of one filter's lists
BOOSTS = 32
BOOST = 1e6  # the largest `by`, and one over the smallest
FIELDS_PER_QUERY = 256
MAX_PER_FIELDS = 16

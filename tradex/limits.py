"""The stated limits. Past one of them TradeX refuses at once, and names it."""

MIB = 1 << 20

LINE_BYTES = 16 * MIB
COLUMNS = 20_000
DECOMPRESSED_BYTES = 64 << 30
# A compressed file may always reach the floor; past it, it may grow only this many times.
DECOMPRESSION_RATIO = 500
DECOMPRESSION_FLOOR_BYTES = 256 * MIB
# Workbooks, JSON documents, feeds and series files are read whole.
WHOLE_FILE_BYTES = 512 * MIB
ANSWER_BYTES = 256 * MIB
PAGES = 100_000
FORMULA_CHARACTERS = 20_000
FORMULA_DEPTH = 64
QUERY_CHARACTERS = 1_000_000
PROJECT_FILE_BYTES = 4 * MIB
PROJECT_BYTES = 16 * MIB
PROJECT_FILE_DEPTH = 160
CODE_CHARACTERS = 255
DECIMAL_DIGITS = 38
COMPLETE_GROUPS = 10_000
DEFINITIONS = 20_000
EVENT_BYTES = 256 * 1024
SHARDS = 256

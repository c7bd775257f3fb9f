"""Sizes past which input is refused at once. docs/reference/data.md lists them for users."""

CONFIG_BYTES = 1_000_000
CONFIG_DEPTH = 32
CONFIG_VALUES = 100_000  # counted after YAML aliases are expanded
CELL_CHARACTERS = 1_000_000
LINE_CHARACTERS = 100_000_000  # SQuAD comes as one line of 42 million
LINES_ABOVE_HEADER = 100
LEVELS = 8
THEMES = 1000
CLASSES = 10_000
CANDIDATES = 1_000_000
RANKED = 100  # candidates given for a question
TAGS = 1_000
SPAN_TOKENS = 96  # for a head that scores each span
ROWS_IN_MEMORY = 1_000_000  # for the commands that sort or revisit rows
CHARACTERS_IN_MEMORY = 500_000_000  # for those commands and for candidates; up to 10 bytes each
LABELS_ON_A_PAGE = 1_000
UPLOAD_BYTES = 2_000_000_000  # of a file that is dropped on the app
LLM_CALLS = 1_000_000
FOLDS = 20
BEAM = 64
DEVICES = 64
WORKERS = 256
TOLERANCE = 0.01  # what a smaller copy of a model may lose of its first metric, by default

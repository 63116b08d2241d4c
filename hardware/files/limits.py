"""What a recording may be. Text, sound, TDMS and .npy files stream, so their length has no limit."""

MAX_LINE_CHARS = 1 << 16
MAX_COLUMNS = 4096
MAX_CHANNELS = 256
MAX_HEADER_LINES = 500
MAX_RATE_HZ = 1e7
MIN_RATE_HZ = 1e-6
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked
MAX_VALUES_IN_MEMORY = 50_000_000  # for what cannot stream: a sheet, or rows sorted newest first
MAX_SIDE_TABLE_ROWS = 2_000_000

"""The default of every option, written once. It imports nothing, so that `--help` can show them quickly."""

MARGIN = 0.05
MIN_COUNT = 50
MIN_PREDICTED = 10
MIN_GROUP = 30
MIN_KEEP = 0.5
MIN_KEPT = 1
MAX_GROWTH = 2.0
LIKELY = 0.7
TIME_LIMIT = 60.0
SEED = 0
BIAS_THRESHOLD = 0.1
SPLIT = "dev"
REFERENCE_SPLIT = "train"
MONITOR_CONFIDENCE = 0.95
REQUEST_BYTES = 4 << 20

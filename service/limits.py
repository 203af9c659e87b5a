"""What one request may ask for. docs/api.md states them all."""

BODY_BYTES = 8 * 2**20
QUESTIONS_BYTES = 2**18
QUESTIONS = 100
RESULTS = 1000
SAMPLES = 1000
PAGE = 1000
JOBS_PAGE = RUNS_PAGE = 100
TEXT = 4000
# Of any string in a body. The longest is a problem's text field, such as a large stencil's mask.
STRING = 8200
ITEMS = 20_000
DEPTH = 9
CONTAINERS = 100_000
VALUES = RESULTS * SAMPLES + CONTAINERS
FIELDS = VARIANTS = KNOBS = 64
KNOB_VALUES = 1000

CASES = ROUNDS = 1000
NOTES = 100

SWEEP = 100
TRIALS = 2000
SECONDS = 3600
QUEUE = 1000

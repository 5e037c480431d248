"""The default ambiguity configuration and operating point. The command line imports this, so it must not need NumPy."""

MEASURE = "hue"
TOP_M = 5
STRIPES = 6

FALSE_ALARM_RATE = 0.01
MAX_REJECTED_RATE = 0.05
NON_MATED_FRACTION = 0.5

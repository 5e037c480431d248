"""Titles and captions of the sections that appear both on a page and in the report."""

LEADERBOARD = (
    "Leaderboard",
    "“Rank 5” is the share of searches with the right person among the first five answers. "
    "mAP also counts the person’s other pictures, and is uninterpolated.",
)
CMC = (
    "How often the right person is found (CMC)",
    "Higher is better. The weighted curve counts each search by 1 − ambiguity, so missing a clear one costs more.",
)
ERROR_TYPES = (
    "Who comes first instead?",
    "Each kind’s share of the wrong first answers. The dotted line is what picking at random would give.",
)
CAMERAS = (
    "From which camera to which?",
    "How often the first answer is right, and of how many searches. A stronger colour is worse, and a faded cell has "
    "too few people to rely on.",
)
CONFUSIONS = (
    "People who are confused again and again",
    "They may look alike, or be one person under two labels.",
)
PRIMER = "How to read this", ""
SENSITIVITY = (
    "Does the finding survive other settings?",
    "The share of searches in each band as M or the stripe count moves. The dotted line is the current value.",
)
BOXPLOT = (
    "Each box spans one stripe’s values among the best M people, each with their best picture. "
    "Short boxes mean that they look alike."
)
CANDIDATES = (
    "A higher score or cosine is a closer match, and so is a lower distance. "
    "Doubt is the chance that the first answer is wrong, judged from the scores alone."
)
IDENTIFICATION_RATE = (
    "What fewer false alarms cost",
    "A stricter threshold accepts fewer strangers, and finds fewer of the people in the gallery. Higher is better.",
)
BOUNDARY = (
    "The searches at the boundary",
    "Each pair is a query and its first answer. A stranger is a query whose own pictures are not in the gallery.",
)
VERIFICATION = (
    "Do these two pictures show one person?",
    "A threshold on the score of any one pair, as for checking a claimed identity. A search meets a whole gallery of "
    "pairs, so it needs a far stricter one.",
)
CALIBRATION = (
    "Does doubt mean what it says?",
    "Points on the dotted line are exact. This concerns people who are in the gallery.",
)
REVIEW = (
    "If a person reviews the most doubtful searches, how accurate is the rest?",
    "A rising curve means that the measure picks out the mistakes. This concerns people who are in the gallery.",
)
AUROC = (
    "AUROC is the chance that a failed search is rated more ambiguous than a successful one: "
    "0.5 is a coin toss, 1 is perfect."
)

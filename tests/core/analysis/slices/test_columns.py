from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import QUALITY_COLUMNS, get_static_columns
from core.features.quality import QUALITY_METRICS


def test_quality_columns_match_the_stored_descriptor():
    assert QUALITY_COLUMNS == QUALITY_METRICS


def test_category_codes_are_not_binned(runs):
    person_ids = sorted(set(runs[0].labels.person_ids))
    rows = [f"{person},{index % 8 + 1},{index % 20},{20 + index}" for index, person in enumerate(person_ids)]
    attributes = Attributes.from_bytes("\n".join(["person,top,team_id,age", *rows]).encode(), "attributes.csv")
    columns = get_static_columns(runs[0], attributes)
    assert columns["top"].values == list("12345678")
    assert [len(columns[name].values) for name in ("team_id", "age")] == [20, 4]

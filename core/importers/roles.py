"""Division of a single feature table into queries and gallery."""

from collections.abc import Sequence

from core.datasets.labels import is_unknown_person
from core.datasets.layouts.msmt17 import MSMT17
from core.datasets.listing import ROLE_ALIASES
from core.datasets.name_parsing import parse_image_names
from core.errors import UserError
from core.importers.results import ImportedResult
from core.progress import Progress


def split_by_role(
    result: ImportedResult, has_dataset: bool, progress: Progress, pattern: str | None = None
) -> ImportedResult:
    """Use the role column. Without one, leave it to the dataset's protocol, or use directories such as `query/`."""
    if not result.is_single_table or (result.roles is None and has_dataset):
        return result
    parsed = parse_image_names(result.queries.names or (), pattern)
    person_ids = result.queries.person_ids or (parsed.person_ids if parsed else [""] * result.queries.size)
    if result.roles is None:
        roles = parsed.columns.get("role", ()) if parsed else ()
        if not {"gallery", "test"} & set(roles) or not {"query", "train"} & set(roles):
            return result
        if "query" not in roles:
            roles = [role.replace("gallery", "test") for role in roles]
        progress.log_info("The directories in the image names determine the queries and the gallery.")
    else:
        roles = [ROLE_ALIASES.get(role.casefold(), "") for role in result.roles]
        for row, role in enumerate(roles):
            if not role and not is_unknown_person(person_ids[row]):
                cause = f"Row {row + 1:,} of {result.name} has the role '{result.roles[row]}'."
                raise UserError(cause, "Use train, query or gallery.")

    queries, gallery, test, train = (
        [row for row, role in enumerate(roles) if role == name] for name in ("query", "gallery", "test", "train")
    )
    if queries:
        gallery = sorted(gallery + test)
    elif has_dataset and not gallery:
        return result
    elif gallery or ((parsed is None or parsed.layout != MSMT17.name) and _is_closed_set(person_ids, test, train)):
        queries, gallery = test, gallery or train
        progress.log_info(f"The test rows are the queries, and the {roles[gallery[0]]} rows are the gallery.")
    else:
        queries = gallery = test
    if not queries or not gallery:
        raise UserError(f"The roles in {result.name} leave no queries or no gallery.", "Assign both roles.")
    arrays = [result.arrays[0][queries], result.arrays[0][gallery]]
    subsets = result.queries.select_rows(queries), result.gallery.select_rows(gallery)
    return ImportedResult(result.name, result.kind, arrays, *subsets, is_single_table=queries is gallery)


def _is_closed_set(person_ids: Sequence[str], test: Sequence[int], train: Sequence[int]) -> bool:
    """Whether at least half of the test identities also occur in `train`, as in animal datasets."""
    test_ids = {person_ids[row] for row in test if not is_unknown_person(person_ids[row])}
    return bool(train) and 2 * len(test_ids & {person_ids[row] for row in train}) >= len(test_ids)

"""`compare` and `table`."""

from collections.abc import Sequence

from core.analysis.comparison.pairing import compare_groups
from core.analysis.comparison.published import read_published_figures
from core.analysis.comparison.run_group import RunGroup
from core.analysis.comparison.study_table import Method, StudyTable, group_benchmarks
from core.analysis.metric import Metric
from core.api.options import CompareOptions, TableOptions
from core.api.output import write_output
from core.api.parsing import command
from core.errors import Option, UserError
from core.formatting.comparison import Comparison, build_comparison_record, describe_pairing_failure
from core.workspace.catalog import Catalog
from core.workspace.metadata import RunReference
from core.workspace.workspace import Workspace

_MAX_LISTED_METHODS = 20


@command(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Test whether two runs, or two methods' groups of seeds, differ significantly on their shared queries."""
    metric, max_loss = Metric.parse(options.metric), options.fail_if_worse_by
    if max_loss is not None and not 0 <= max_loss < 100:
        raise UserError(
            t"{Option('fail_if_worse_by')} cannot be {max_loss!r}: expected percentage points from 0 to below 100."
        )
    catalog, references = Workspace(options.workspace).load_catalog(), (options.a, options.b)
    if options.group_by is None:
        selection = [(run.name, RunGroup((run,))) for run in map(catalog.get_run, references)]
    else:
        selection = _select_groups(catalog, references, options.group_by)
    names, (first, second) = zip(*selection, strict=True)
    if not (comparison := compare_groups(first, second, metric)):
        error = describe_pairing_failure(first.runs[0], second.runs[0])
        raise error or UserError(f"{names[0]} and {names[1]} have no scored query in common.")
    return build_comparison_record(names, (first, second), metric, comparison, max_loss)


def _select_groups(catalog: Catalog, references: Sequence[RunReference], tag: str) -> list[tuple[str, RunGroup]]:
    """Resolve each reference: a value of `tag`, DATASET/VALUE, or any one run of the group."""
    benchmarks, matches = group_benchmarks(catalog.runs, tag), []
    entries = [(benchmark, *item) for benchmark in benchmarks for item in benchmark.groups.items()]
    for reference in references:
        found = [entry for entry in entries if _matches_method(catalog, reference, *entry[1:])]
        if any(method.tag_value for _, method, _ in found) and len({method for _, method, _ in found}) > 1:
            methods = ", ".join(dict.fromkeys(f"'{method}'" for _, method, _ in found[:_MAX_LISTED_METHODS]))
            cause = f"The runs with {tag}={found[0][1].tag_value} are several methods, not seeds of one."
            raise UserError(cause, f"Give one of {methods}, or the name of one of its runs.")
        if not found:
            try:
                runs = set(catalog.find_runs(reference))
            except UserError:
                methods = ", ".join(
                    list(dict.fromkeys(f"'{method}'" for _, method, _ in entries))[:_MAX_LISTED_METHODS]
                )
                raise UserError(
                    f"No run has the name or the {tag} tag '{reference}'.", f"Methods: {methods}."
                ) from None
            found = [entry for entry in entries if runs.intersection(entry[2].runs)]
        matches.append({benchmark: (str(method), group) for benchmark, method, group in found})
    shared = [benchmark for benchmark in matches[0] if benchmark in matches[1]]
    if len(shared) > 1:
        titles = ", ".join(f"{benchmark.dataset} ({benchmark.protocol} protocol)" for benchmark in shared)
        raise UserError(f"Both methods have runs on {titles}.", "Give one as DATASET/VALUE, or name one of its runs.")
    return [match[shared[0]] if shared else next(iter(match.values())) for match in matches]


def _matches_method(catalog: Catalog, reference: RunReference, method: Method, group: RunGroup) -> bool:
    for label in filter(None, (method, method.tag_value)):
        if isinstance(reference, str) and reference.endswith(f"/{label}"):
            datasets = catalog.find_datasets(reference.removesuffix(f"/{label}"))
            return group.runs[0].dataset.key in {dataset.key for dataset in datasets}
        if reference == label:
            return True
    return False


@command(TableOptions)
def table(options: TableOptions) -> StudyTable:
    """Build the table of methods by datasets, for a paper."""
    from core.formatting.study_table import STUDY_TABLE_EXPORTERS, MarkdownStudyTable, format_benchmark_title

    if (path := options.out) and path.suffix.lower() not in STUDY_TABLE_EXPORTERS:
        raise UserError(f"Cannot write the table to {path}: the extension must be .tex, .md or .csv.")
    metrics = list(dict.fromkeys(map(Metric.parse, ",".join(options.metrics).split(","))))
    runs = Workspace(options.workspace).list_runs(options.runs, options.progress, required=True)
    study = MarkdownStudyTable(group_benchmarks(runs, options.group_by, options.columns or ()), metrics)
    if options.published:
        figures = read_published_figures(options.published, options.progress)
        if unmatched := study.add_published(figures):
            titles = ", ".join(dict.fromkeys(f"{figure.dataset} {figure.protocol}".strip() for figure in unmatched))
            cause = f"The table has no column for {titles}, which {options.published} names."
            if len(unmatched) == len(figures):
                columns = ", ".join(map(format_benchmark_title, study.benchmarks))
                raise UserError(cause, f"Its columns: {columns}.")
            options.progress.log_warning(f"{cause} Those figures are left out.")
    if path:
        write_output(path, STUDY_TABLE_EXPORTERS[path.suffix.lower()](study))
    return study

"""The commands. Each passes its options model to the API and prints the result."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from core import __version__, api
from core.api import options as models
from core.errors import Option, UserError
from dashboard.cli.parameters import bind_options

GATE_FAILED_EXIT_CODE = 3
GATE_INCONCLUSIVE_EXIT_CODE = 4

JsonFlag = Annotated[bool, typer.Option("--json", metavar=" ", help="Print only JSON on standard output.")]
StrictFlag = Annotated[bool, typer.Option("--strict", metavar=" ", help="Exit with 4 if the gate is inconclusive.")]
DatasetFlag = Annotated[bool, typer.Option("--dataset", metavar=" ", help="RUN names a dataset, not a run.")]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _register_command(name: str) -> Callable[[Callable[..., None]], Any]:
    return lambda function: app.command(name)(bind_options(function))


@app.callback(invoke_without_command=True)
def print_version(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """A workbench for evaluating person re-identification."""
    if version:
        print(f"ReID Lens {__version__}")
        raise typer.Exit


@_register_command("demo")
def run_demo(
    options: models.DemoOptions,
    serve: Annotated[bool, typer.Option("--serve/--no-serve", help="Open the dashboard afterwards.")] = True,
) -> None:
    """Run a few matchers on three synthetic datasets. The dashboard opens as soon as the first run is stored."""
    if serve:
        from dashboard.server import serve_dashboard

        options.progress.log_info("Computing the first run. The others appear in the dashboard as they finish.")
        serve_dashboard(options.workspace, "127.0.0.1", options.port, None, with_demo=True)
    else:
        from dashboard.cli.demo import compute_demo_runs

        compute_demo_runs(options)


@_register_command("run")
def run_matchers(options: models.RunOptions) -> None:
    """Run matchers and neural networks on a dataset and store the results."""
    api.run(options)


@_register_command("import")
def import_results(options: models.ImportOptions) -> None:
    """Store another program's distances, similarities, ranks or features as a run."""
    api.import_results(options)


@_register_command("serve")
def open_dashboard(
    options: models.ServeOptions,
    uploads: Annotated[
        bool | None,
        typer.Option("--uploads/--no-uploads", help="Let visitors add, rename and remove. Default: on localhost."),
    ] = None,
) -> None:
    """Open the dashboard."""
    from dashboard.server import serve_dashboard

    serve_dashboard(options.workspace, options.host, options.port, uploads)


@_register_command("summary")
def print_summary(options: models.SummaryOptions, as_json: JsonFlag = False) -> None:
    """Show each run's accuracy and ambiguity."""
    from core.workspace.workspace import Workspace

    records = api.summary(options)
    if records or as_json:
        print(json.dumps(records) if as_json else records)
    else:
        directory = Workspace(options.workspace).directory
        print(f"{directory} has no runs. Create one with `reidlens run`, `reidlens import` or `reidlens demo`.")


@_register_command("compare")
def print_comparison(options: models.CompareOptions, strict: StrictFlag = False, as_json: JsonFlag = False) -> None:
    """Test whether one run is significantly better than another."""
    if strict and options.fail_if_worse_by is None:
        raise UserError("--strict requires a tolerance.", t"Add one, such as {Option('fail_if_worse_by', 1)}.")
    comparison = api.compare(options)
    print(json.dumps(comparison) if as_json else comparison)
    if comparison["failed"]:
        raise typer.Exit(GATE_FAILED_EXIT_CODE)
    if strict and comparison["verdict"] == "inconclusive":
        raise typer.Exit(GATE_INCONCLUSIVE_EXIT_CODE)


@_register_command("table")
def write_table(options: models.TableOptions) -> None:
    """Write the table of methods by datasets, for a paper."""
    from core.formatting.numbers import format_count

    table = api.table(options)
    methods, columns = format_count(len(table.rows), "method"), format_count(len(table.columns), "column")
    print(f"Wrote {options.out}: {methods} in {columns}.")


@_register_command("figure")
def write_figure(options: models.FigureOptions) -> None:
    """Draw ranked results for some queries, or the worst failures, as .png, .pdf or .svg."""
    print(f"Wrote {options.out}, with images of people, for the queries {', '.join(api.figure(options))}.")


@_register_command("decide")
def print_decision(options: models.DecideOptions, as_json: JsonFlag = False) -> None:
    """Find the threshold for a false alarm rate, and validate it on other identities."""
    from core.api.decisions import render_decision

    print(json.dumps(api.decide(options)) if as_json else render_decision(options))


@_register_command("slices")
def print_slices(options: models.SlicesOptions, as_json: JsonFlag = False) -> None:
    """Show where a run fails: by camera, image quality and your own columns."""
    from core.api.diagnostics import render_slices

    print(json.dumps(api.slices(options)) if as_json else render_slices(options))


@_register_command("robustness")
def print_robustness(options: models.RobustnessOptions, as_json: JsonFlag = False) -> None:
    """Test why a run fails: measure its accuracy on queries that are shrunk, blurred, darkened or occluded."""
    from core.api.corruptions import render_robustness

    print(json.dumps(api.robustness(options)) if as_json else render_robustness(options))


@_register_command("audit")
def print_audit(options: models.AuditOptions, as_json: JsonFlag = False) -> None:
    """List likely label errors and duplicate images."""
    from core.api.label_audit import render_audit

    print(json.dumps(api.audit(options)) if as_json else render_audit(options))


@_register_command("export")
def export_queries(options: models.ExportOptions) -> None:
    """Write one row per run, trial and query, as .csv or .parquet."""
    print(f"Wrote {api.export(options):,} rows to {options.out}.")


@_register_command("export-model")
def export_model(options: models.ExportModelOptions) -> None:
    """Write a run's network and fitted transforms as one ONNX model, with its thresholds."""
    from core.formatting.model_export import format_model_export

    print(format_model_export(api.export_model(options), options.directory))


@_register_command("export-embeddings")
def export_embeddings(options: models.ExportEmbeddingsOptions) -> None:
    """Write a trial's image names, labels and embeddings as .parquet."""
    print(f"Wrote {api.export_embeddings(options):,} embeddings to {options.out}.")


@_register_command("report")
def export_report(options: models.ReportOptions) -> None:
    """Write the findings as one .html file that opens offline."""
    from dashboard.report import write_report

    write_report(options)
    print(f"Wrote {options.out}, {'with' if options.pictures else 'without'} images of people.")


@_register_command("rename")
def rename_run(options: models.RenameOptions, dataset: DatasetFlag = False) -> None:
    """Rename a run or a dataset."""
    if dataset:
        api.rename_dataset(options.run, options.name, options.workspace)
    else:
        api.rename(options)
    print(f"Renamed '{options.run}' to '{options.name}'.")


@_register_command("remove")
def remove_run(options: models.SingleRunOptions, dataset: DatasetFlag = False) -> None:
    """Delete a run, or a dataset with its runs. A dataset's stored images are deleted with its last run."""
    from core.formatting.numbers import format_count

    if dataset:
        run_count = api.remove_dataset(options.run, options.workspace)
        print(f"Removed the dataset '{options.run}' and its {format_count(run_count, 'run')}.")
    else:
        suffix = " and the stored copy of its dataset" if api.remove(options) else ""
        print(f"Removed '{options.run}'{suffix}.")

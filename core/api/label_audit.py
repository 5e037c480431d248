"""`audit`."""

from typing import Any

from core.api.options import AuditOptions
from core.api.parsing import command
from core.audit.results import audit_run
from core.formatting.audit import build_issue_record, describe_coverage, format_audit, get_issues
from core.workspace.workspace import Workspace


@command(AuditOptions)
def audit(options: AuditOptions) -> list[dict[str, Any]]:
    """List probably mislabeled images ("suspects"), duplicate identities ("twins") or duplicate images ("copies")."""
    run = Workspace(options.workspace).get_run(options.run)
    if options.kind != "copies":
        options.progress.log_info(describe_coverage(audit_run(run).coverage))
    return [build_issue_record(issue, run.labels) for issue in get_issues(audit_run(run), options.kind or "suspects")]


def render_audit(options: AuditOptions) -> str:
    return format_audit(audit_run(Workspace(options.workspace).get_run(options.run)), options.kind)

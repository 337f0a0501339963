"""Running a batch, and showing its rows and its failures."""

import json
from typing import TYPE_CHECKING

import typer

from mldcbp.cli.cluster import connected
from mldcbp.cli.commands import in_option_terms
from mldcbp.cli.console import progress_bars, show_csv, show_json, tell
from mldcbp.cli.options import Running

if TYPE_CHECKING:
    from mldcbp.batch.runs import Batch


def run_batch(batch: "Batch", running: Running) -> None:
    """Rows go to the batch's table if it has one, and else to stdout as CSV or JSON."""
    from mldcbp.io.tables import format_rows

    done, records = 0, []
    failed: list[dict[str, str]] = []
    with connected(running.scheduler), progress_bars() as bar:
        for file, rows, error in batch.run(bar("Files"), bar("Tiles")):
            if not batch.table and running.as_json:
                records += json.loads(rows.to_json(orient="records"))
            elif not batch.table:
                show_csv(format_rows(rows, header=not done and not failed))
            if error:
                reason = in_option_terms(error)
                failed.append({"file": file, "reason": reason})
                named = reason if reason.startswith(file) else f"{file}: {reason}"
                tell(f"Failed: {named}", style="red")
            else:
                done += 1
    if running.as_json:
        where = {"table": str(batch.table.path)} if batch.table else {"rows": records}
        show_json({"done": done, "done_before": batch.skipped, "failed": failed, **where})
    elif batch.table or failed:
        counts = {"done": done, "done before": batch.skipped, "failed": len(failed)}
        summary = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        tell(f"Files: {summary}." + (f" Wrote {batch.table.path}." if batch.table else ""))
    if failed:
        raise typer.Exit(1)

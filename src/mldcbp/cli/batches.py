"""Running a batch, and showing its rows and its failures."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from mldcbp.cli.cluster import connected
from mldcbp.cli.commands import in_option_terms
from mldcbp.cli.console import progress_bars, show_csv, show_json, tell
from mldcbp.cli.options import Running
from mldcbp.core.messages import with_name

if TYPE_CHECKING:
    from mldcbp.batch.runs import Batch
    from mldcbp.cli.summaries import SummaryFiles
    from mldcbp.datasets.listing import Listing


def show_listing(listing: "Listing", running: Running) -> None:
    from mldcbp.io.tables import format_rows

    if running.as_json:
        show_json({"files": listing.table().to_dict("records")})
    else:
        show_csv(format_rows(listing.table(), header=True))


def run_batch(
    batch: "Batch",
    running: Running,
    model: Path | None = None,
    summary: "SummaryFiles | None" = None,
) -> None:
    """Rows go to the batch's table if it has one, and else to stdout as CSV or JSON."""
    from mldcbp.core.schema import NO_REGIONS
    from mldcbp.io.tables import format_rows

    if model and batch.output == model.expanduser().resolve():
        raise ValueError(f"{model} is the model. Give the table its own name.")
    if running.dry_run:
        show_listing(batch.listing, running)
        return
    done = 0
    empty = 0
    records = []
    notes = batch.listing.notes()
    failed: list[dict[str, str]] = []
    with connected(running.scheduler), progress_bars() as bar:
        for file, rows, error in batch.run(bar("Files"), bar("Tiles")):
            if not batch.table_file and running.as_json:
                records += json.loads(rows.to_json(orient="records"))
            elif not batch.table_file:
                show_csv(format_rows(rows, header=not done and not failed))
            if summary:
                summary.summary.add(rows)
            if error:
                reason = in_option_terms(error)
                failed.append({"file": file, "reason": reason})
                tell(f"Failed: {with_name(file, reason)}", style="red")
            else:
                done += 1
                empty += rows["note"].tolist() == [NO_REGIONS]
    if empty:
        notes += (f"Images without any objects: {empty:,} of {done:,}.",)
    if running.as_json:
        where = {"table": str(batch.table_file)} if batch.table_file else {"rows": records}
        show_json(
            {"done": done, "done_before": batch.skipped, "failed": failed, "notes": notes, **where}
        )
    elif batch.table_file or failed:
        counts = {"done": done, "done before": batch.skipped, "failed": len(failed)}
        states = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        tell(f"Files: {states}." + (f" Wrote {batch.table_file}." if batch.table_file else ""))
    if not running.as_json and (written := batch.image_results):
        tell(f"Wrote {written[0]}" + (f" and {len(written) - 1:,} more." if written[1:] else "."))
    if summary:
        tell(summary.describe())
    for note in () if running.as_json else notes:
        tell(note)
    if failed:
        raise typer.Exit(1)

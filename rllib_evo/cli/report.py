"""`rllib report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rllib_evo.cli.outputs import check_folder, check_output, write_output
from rllib_evo.cli.terminal import number, print_table
from rllib_evo.cli.terminal import out as console


def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Trials, experiments, or folders that hold them.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page.")] = Path("report.html"),
    figures: Annotated[Path | None, Option(metavar="FOLDER", help="Also write each chart as PNG, SVG and CSV.")] = None,
    title: Annotated[str, Option(help="The page's heading.")] = "Training report",
) -> None:
    """Compare runs, finished or running, on one self-contained page."""
    from rllib_evo.report import page  # matplotlib is slow to import

    out, figures = check_output(out, "--out", (".html", ".htm")), figures and check_folder(figures, "--figures")
    sections = page.sections_of(runs)
    write_output(out, page.page(sections, title).encode())
    if figures:
        for name, content in page.figure_files(sections):
            write_output(figures / name, content)
    rows = [
        [
            *(str(row[key]) for key in ("env", "group", "trials")),
            number(row["iqm"]),
            row["no_interval"] or f"{number(row['low'])} to {number(row['high'])}",
        ]
        for section in sections
        for row in map(page.summary, section.groups)
    ]
    print_table(["env", "run", "trials", "final return (IQM)", "95% interval"], rows)
    console.print(f"The report is in {out}" + (f", and its figures in {figures}" if figures else ""))

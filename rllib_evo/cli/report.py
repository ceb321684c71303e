"""`rllib report`."""

from pathlib import Path

from rllib_evo.cli.outputs import check_folder, check_output, write_output
from rllib_evo.cli.ranking import print_ranking
from rllib_evo.cli.terminal import out as console
from rllib_evo.report import page


def report(runs: list[str], out: Path, figures: Path | None, title: str, metric: str | None, mode: str | None) -> None:
    out, figures = check_output(out, "--out", (".html", ".htm")), figures and check_folder(figures, "--figures")
    sections = page.sections_of(runs, metric, mode)
    write_output(out, page.page(sections, title).encode())
    if figures:
        for name, content in page.figure_files(sections):
            write_output(figures / name, content)
    print_ranking([group for section in sections for group in section.groups])
    console.print(f"The report is in {out}" + (f", and its figures in {figures}" if figures else ""))

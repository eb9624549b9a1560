"""evrun histogram"""

import numpy as np
from numpy.typing import NDArray

from evrun import ops
from evrun.cli import terminal
from evrun.cli.daemon import AccessFlags, open_client
from evrun.cli.flag_groups import with_flag_groups
from evrun.cli.input_file import reading_file
from evrun.cli.options import AsJson, Connect, ImageFile


@with_flag_groups
def histogram(
    file: ImageFile,
    connect: Connect = None,
    as_json: AsJson = False,
    *,
    access: AccessFlags,
) -> None:
    """Chart an image's 256 grey levels. A colour image is converted to grey first."""
    from evrun.media.images.files import read_photo

    with reading_file():
        photo = read_photo(file, mode="L")
    (width, height), has_color = photo.size, photo.has_color
    with open_client(connect, access) as client:
        result = client.run(ops.Histogram(), photo.pixels)
    counts = np.asarray(result["counts"])

    if as_json:
        report = {"file": str(file), "size": [width, height], "converted_to_gray": has_color}
        terminal.print_json({**report, "counts": counts.tolist(), **terminal.run_report(result)})
    else:
        from evrun.cli.chart import draw_chart

        console = terminal.plain_console()
        title = terminal.printable(f"{file}, {width}x{height}")
        console.print(title, style="bold", soft_wrap=True)
        console.print(draw_chart(counts, console, terminal.has_unicode()))
        console.print(_statistics(counts))
        console.print(terminal.describe_run(result), style="dim")
    if has_color:  # last, so that a failure is still the only line on stderr
        terminal.note(f"{str(file)!r} is in colour; it was converted to grey (BT.601 luma)")


def _statistics(counts: NDArray[np.int32]) -> str:
    used = np.flatnonzero(counts)
    mean = np.average(np.arange(len(counts)), weights=counts)
    median = np.searchsorted(counts.cumsum(), counts.sum() / 2)
    return f"Levels {used[0]} to {used[-1]}, mean {mean:.1f}, median {median}"

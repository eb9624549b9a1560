import numpy as np
import pytest
from PIL import Image

from reference.histogram import counts_of
from tests.support.images import noise


def test_colour_is_converted_and_says_so(connected, photo):
    outcome = connected("histogram photo.png --json")
    gray = np.asarray(Image.fromarray(photo).convert("L"))[..., None]
    assert outcome.json["counts"] == counts_of(gray).tolist()
    assert outcome.json["converted_to_gray"] is True
    assert (outcome.json["size"], outcome.json["emulated"]) == ([60, 40], True)
    assert "converted to gray" in outcome.stderr


def test_gray_is_counted_as_it_is_at_any_width(connected):
    gray = noise((3, 5000, 1))
    Image.fromarray(gray[..., 0]).save("wide.png")
    outcome = connected("histogram wide.png --json")
    assert outcome.json["counts"] == counts_of(gray).tolist()
    assert (outcome.json["converted_to_gray"], outcome.stderr) == (False, "")


def test_every_pixel_of_a_large_photo_is_counted(connected):
    pixels = np.full((300, 4500, 3), 7, np.uint8)
    pixels[-1, -1] = (255, 0, 0)  # its only colour is in its last band
    Image.fromarray(pixels).save("large.bmp")
    report = connected("histogram large.bmp --json").json
    counts = {level: count for level, count in enumerate(report["counts"]) if count}
    assert (counts, report["converted_to_gray"]) == ({7: 300 * 4500 - 1, 76: 1}, True)


def test_palette_indices_are_not_levels(connected):
    image = Image.fromarray(np.uint8([[0, 0, 1]]))
    image.putpalette([200] * 3 + [50] * 3)
    image.save("palette.png")
    counts = connected("histogram palette.png --json").json["counts"]
    assert {level: count for level, count in enumerate(counts) if count} == {50: 1, 200: 2}


@pytest.mark.parametrize("columns", [20, 40, 69, 80, 140, 300])
def test_the_chart_fits_and_shows_a_single_pixel(connected, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr("evrun.cli.common.terminal.has_unicode", lambda: True)
    image = Image.new("L", (100, 100))
    image.putpixel((0, 0), 255)
    image.save("dark.png")
    lines = connected("histogram dark.png").stdout.splitlines()
    assert max(map(len, lines)) <= columns
    top, *_, bottom, axis, labels = lines[1:15]
    assert top == "9,999 ┤█"
    assert (bottom[-1], len(bottom)) == ("▁", len(axis))
    assert (labels.split()[0], labels.split()[-1]) == ("0", "255")


@pytest.mark.parametrize("name", ["[bold]a[red] :smile:.PNG", "café au lait.png"])
def test_names_are_text(connected, name):
    Image.new("L", (1, 1)).save(name)
    assert connected(f"histogram '{name}'").stdout.startswith(f"{name}, 1x1\n")

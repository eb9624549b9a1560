import os
from pathlib import Path

import pytest
from PIL import Image

from tests.media.samples import UNREADABLE


@pytest.mark.parametrize(
    ("flags", "flag", "words"),
    [
        ("--size 640", "--size", "WIDTHxHEIGHT, such as 640x480; got '640'"),
        ("--size 0x4", "--size", "from 1x1 to 4096x4096; got '0x4'"),
        ("--size 4097x4", "--size", "got '4097x4'"),
        ("--padding 256", "--padding", "0..255; got '256'"),
        ("--padding 0.5", "--padding", "whole numbers"),
        ("--padding 1,2", "--padding", "three as R,G,B"),
        ("--mean 123.7,116.3,103.5", "--mean", "by 255); got '123.7,116.3,103.5'"),
        ("--mean nan", "--mean", "finite"),
        ("--mean ''", "--mean", "got ''"),
        ("--mean 0.5 --dtype uint8", "--mean", "other than uint8"),
        ("--mean 1e-20 --scale 1", "--mean", "got '1e-20'"),
        ("--std 0", "--std", "above 0"),
        ("--std 58.4", "--std", "by 255"),
        ("--std 1/0", "--std", "finite"),
        ("--std 1e-320", "--std", "too close to 0"),
        ("--std 1e-9 --scale 1", "--std", "got '1e-9'"),
        ("--dtype int8", "--dtype", "needs the model's --scale"),
        ("--zero-point 0", "--zero-point", "needs the model's --scale"),
        ("--scale 0", "--scale", "above 0"),
        ("--scale 1e-9", "--scale", "got '1e-9'"),
        ("--scale 1 --dtype float16", "--scale", "needs --dtype int8"),
        ("--scale 1 --zero-point 128", "--zero-point", "-128..127; got '128'"),
        ("--tile 5x4", "--tile", "to 4x4; got '5x4'"),
        ("--tile 2x2 --mean 0.5", "--tile", "not float32"),
        ("--tile 2x2 --layout chw", "--layout", "hwc with --tile"),
        ("--tile 2x2 -o out.npy", "--tile", "only a .bin"),
        ("--tile-channels pad_to_16", "--tile-channels", "needs --tile"),
        ("--interpolation identity", "--interpolation", "cannot resize"),
        ("--interpolation box_average", "--interpolation", "use bilinear"),
        ("-o out.png --mean 0.5", "--mean", "write a .npy or .bin"),
        ("-o out.png --dtype float32", "--dtype", "got 'float32'"),
        ("-o out.png --channel-order bgr", "--channel-order", "got 'bgr'"),
        ("-o out.png --layout chw", "--layout", "got 'chw'"),
        ("-o out.jpg", "-o", ".png, .npy or .bin; got 'out.jpg'"),
        ("-o ./photo.png", "-o", "is the input file"),
        ("-o missing/out.png", "-o", "create it first"),
        ("-o .", "-o", "is a folder"),
        (f"-o {'x' * 300}.png", "-o", "cannot be written"),
        ("--connect nonsense", "--connect", "got 'nonsense'"),
    ],
)
def test_flags(refused, photo, flags, flag, words):
    Path("out.bin").write_text("an earlier result")
    message = refused(f"preproc photo.png --size 4x4 -o out.bin {flags}")
    assert message.startswith(f"evrun: {flag}: ")
    assert words in message


@pytest.mark.parametrize("command", ["histogram", "preproc --size 4x4 -o out.png"])
@pytest.mark.parametrize("name", UNREADABLE)
def test_unreadable_images(refused, command, name):
    data, cause = UNREADABLE[name]
    Path(name).write_bytes(data)
    message = refused(f"{command} {name}")
    assert message.startswith(f"evrun: '{name}' ")
    assert cause in message


def test_a_large_photo_cannot_keep_its_size(refused):
    Image.new("RGB", (4097, 2)).save("large.png")
    said = refused("preproc large.png --size 4x4 --interpolation identity -o out.png")
    assert said == "evrun: --interpolation: identity cannot resize, got 4097x2 to 4x1"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_under_another_name(refused, photo, link):
    link("photo.png", "other.png")
    assert "is the input file" in refused("preproc photo.png --size 4x4 -o other.png")


def test_a_name_cannot_break_the_line(refused):
    assert r"'[/b]two\nlines' does not exist" in refused("histogram '[/b]two\nlines'")


def test_only_regular_files_are_replaced(refused, photo):
    os.mkfifo("pipe.bin")
    assert "not a regular file" in refused("preproc photo.png --size 4x4 -o pipe.bin")


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions do not bind root")
def test_permissions(refused, photo):
    Path("kept.bin").touch(0o444)
    Path("locked").mkdir(0o555)
    assert "read-only" in refused("preproc photo.png --size 4x4 -o kept.bin")
    assert "Permission denied" in refused("preproc photo.png --size 4x4 -o locked/out.bin")


@pytest.mark.parametrize(
    "command", ["status", "histogram photo.png", "preproc photo.png --size 4x4 -o out.png"]
)
def test_no_daemon_at_the_address(refused, photo, command):
    assert "evrun serve" in refused(f"{command} --connect unix:nobody")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("histgram", "histgram"),
        ("--bogus", "--bogus"),
        ("histogram", "FILE"),
        ("histogram a.png b.png", "b.png"),
        ("preproc a.png -o b.png", "--size"),
        ("preproc a.png -o b.png --size", "--size"),
        ("preproc a.png -o b.png --size 4x4 --dtype int4", "int4"),
        ("preproc a.png -o b.png --size 4x4 --zero-point 0.5", "--zero-point"),
    ],
)
def test_usage_errors(refused, line, words):
    assert words in refused(line)

import dataclasses

from evrun import Status


def test_json(connected):
    report = connected("status --json").json
    assert set(report) == {"address", *(field.name for field in dataclasses.fields(Status))}
    device = report["devices"][0]
    assert (device["target"], device["emulated"]) == ("ev74", True)
    assert {"histogram", "preproc"} <= set(device["operations"])


def test_tables(connected):
    status, stdout, stderr = connected("status")
    assert (status, stderr) == (0, "")
    assert stdout.isascii()
    for expected in ("ev74", "on host CPU", "histogram", "preproc", "Leased", "512 MiB"):
        assert expected in stdout

"""An unmodified board's own interpreter, which has the fake `pyneat`."""

import fcntl
import io
import json
import shlex
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import numpy as np

import reference

FAULTS = (None, "error", "timeout", "hang", "crash")


class FakeBoard:
    """`python` can import NumPy, `pyneat` and its reference models, but nothing of evrun's."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        environment = self.folder / "venv"
        # Unlike PYTHONPATH, a virtual environment is still seen under -I.
        venv.create(environment, symlinks=True)
        self.site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
        numpy = Path(np.__file__).parent
        fake = Path(__file__).parent / "fake_pyneat" / "pyneat"
        for package in (numpy, Path(reference.__file__).parent, fake):
            (self.site_packages / package.name).symlink_to(package)

        self.python = self.folder / "python"
        interpreter = environment / "bin" / Path(sys.executable).name
        self.python.write_text(
            "#!/bin/sh\n"
            f"export FAKE_PYNEAT={shlex.quote(str(self.folder))}\n"
            f'exec {shlex.quote(str(interpreter))} "$@"\n'
        )
        self.python.chmod(0o755)
        control = {"version": "0.4.0", "channels": 16, "fault": None, "clock_ahead_seconds": 0}
        (self.folder / "control.json").write_text(json.dumps(control))
        (self.folder / "calls.jsonl").write_text("")

    def control(self, **changes):
        """Sets `version`, the `channels` that all processes share, or the next run's `fault`.

        Raising `clock_ahead_seconds` makes each open Run seem to have been idle for that long.
        """
        assert changes.get("fault") in FAULTS
        with (self.folder / "control.json").open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            control = json.load(file)
            assert changes.keys() <= control.keys()
            file.seek(0)
            file.truncate()
            json.dump(control | changes, file)

    def calls(self):
        """A dict for each build, run and close so far, with its `call`, `node`, `run` and `pid`.

        A build also has the node's `options` and whether it was `built`, and a run has its `fault`.
        """
        *lines, _unfinished = (self.folder / "calls.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines]

    @staticmethod
    def save_model(
        path,
        inputs=((8, 8, 3),),
        outputs=((1, 8, 8, 3),),
        *,
        gain=2.0,
        bias=1.0,
        constants=(),
        batch_size=1,
    ):
        """Writes a compiled model, whose Float32 ports have these shapes and no names.

        Output i is `constants[i]`, or else input i times `gain` plus `bias`, going round the inputs
        if there are fewer. It is cut or repeated to fill its shape, which `output_specs` gives as
        [H, W, C] if it is [1, H, W, C].
        """
        network = {"inputs": inputs, "outputs": outputs, "batch_size": batch_size}
        network |= {"gain": gain, "bias": bias}
        network["constants"] = [np.asarray(values).tolist() for values in constants]
        text = json.dumps(network).encode()
        member = tarfile.TarInfo("fake_mpk.json")
        member.size = len(text)
        with tarfile.open(path, "w:gz") as archive:
            archive.addfile(member, io.BytesIO(text))
        return path

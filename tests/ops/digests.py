"""`make digests` runs this, to write down from the models what `evrun qualify` must expect."""

import json
from collections import defaultdict
from pathlib import Path

from evkernels.catalogue import EXACT, cases_of
from evrun.qualify.suite import digest
from reference.jobs import modelled_outputs

OPERATIONS = Path(__file__).parents[2] / "kernels/evkernels/ops"


def write_digests():
    lines = defaultdict(list)
    for case in cases_of(EXACT):
        results = (modelled_outputs(case.folder, job, job.input_bytes()) for job in case.jobs)
        digests = [list(map(digest, outputs)) for outputs in results]
        lines[case.folder].append(f"{json.dumps(case.name)}: {json.dumps(digests)}")
    for folder, own in lines.items():
        (OPERATIONS / folder / "digests.json").write_text("{\n" + ",\n".join(own) + "\n}\n")


if __name__ == "__main__":
    write_digests()

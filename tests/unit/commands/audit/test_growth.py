"""Input that a careless pattern would take hours for is read in a moment.

The benchmark measures how the time grows. Here, only a hang fails.
"""

import subprocess
import sys

from tests.benchmark.awkward import SHAPES

READ = """
import io, sys
from neutron_ovs_fix.commands.audit.read.text.stream import read_into
from neutron_ovs_fix.commands.audit.read.text.dumps import Dumps
from tests.benchmark.awkward import SHAPES
for name, shape in SHAPES.items():
    print(name, flush=True)
    read_into(Dumps(), name, io.BufferedReader(io.BytesIO(shape(5000).encode())))
"""


def test_no_awkward_input_hangs_or_crashes_the_reader():
    output = subprocess.check_output(
        [sys.executable, "-c", READ], timeout=300, text=True
    )
    assert output.splitlines() == list(SHAPES)

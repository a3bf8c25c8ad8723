import os
import subprocess
import sys
from pathlib import Path

import fuzz


def test_damaged_files_give_rows_or_an_error_that_names_them():
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(
        [sys.executable, Path(fuzz.__file__), "0", "800"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "'rows'" in done.stdout and "'errors'" in done.stdout

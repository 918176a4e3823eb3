import os
import subprocess
import sys

import pytest

from tests.helpers import REPOSITORY


@pytest.mark.slow
def test_conftest_keeps_only_test_variables():
    code = "import os, tests.conftest; print(*(name for name in os.environ if name.startswith('SHOTCALLER_')))"
    environment = os.environ | {"SHOTCALLER_TEST_OPENL3": "weights.h5.gz", "SHOTCALLER_HOME": "home"}
    names = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=REPOSITORY, text=True).split()
    assert "SHOTCALLER_TEST_OPENL3" in names
    assert "SHOTCALLER_HOME" not in names

"""What the installed wheel carries."""

import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest

import batchring

PACKAGE = Path(batchring.__file__).parent


@pytest.mark.parametrize("name", ["batchring", "batchringd"])
def test_the_wheels_programs_need_only_the_c_library(name):
    version = subprocess.check_output([Path(sys.executable).with_name(name), "--version"])
    assert batchring.__version__ in version.decode()
    listed = subprocess.check_output(["ldd", PACKAGE / "bin" / name], text=True).splitlines()
    outside = {
        line.split(".")[0].strip() for line in listed if "=>" in line and str(PACKAGE) not in line
    }
    everywhere = "c dl gcc_s m pthread resolv rt stdc++ z"
    assert outside <= {f"lib{library}" for library in everywhere.split()}


def test_bundled_libraries_come_with_their_licences():
    files = distribution("batchring").files
    licences = {file.stem: file.read_text() for file in files if file.parent.name == "licenses"}
    libraries = [file.name for file in files if file.parent.name == "batchring.libs"]
    assert libraries
    for library in libraries:
        assert "copyright" in licences[re.sub(r"-[0-9a-f]{8}\.", ".", library)].lower()

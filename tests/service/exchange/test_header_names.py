"""Names in an exported C++ header that are macros too."""

import re
import shutil
import subprocess
from importlib.resources import files

import pytest

from tests.service.exchanging import run, saved

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]


def export(folder, kernel, knobs, *problem):
    file = saved(folder / "configs.json", {"1": knobs})
    run("import", file, f"--kernel={kernel}", "--device=NVIDIA L4", *problem)
    run("export", folder / "winners.hpp")


def printed(folder, body, *flags):
    (folder / "main.cpp").write_text(f'#include <iostream>\n#include "winners.hpp"\nint main() {{ {body} }}')
    strict = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    subprocess.run(["g++", *strict, *flags, "main.cpp"], cwd=folder, check=True)
    return subprocess.check_output(folder / "a.out", text=True)


def test_a_knob_may_be_named_like_any_macro_of_the_headers_that_it_includes(tmp_path):
    header = files("warptune.service.exchange").joinpath("standalone.hpp").read_text()
    defined = subprocess.check_output(
        ["g++", "-std=c++17", "-xc++", "-dM", "-E", "-"], input=header, text=True
    )
    macros = re.findall(r"^#define ([A-Za-z]\w*)", defined, re.MULTILINE)
    export(tmp_path, "moe", dict.fromkeys(macros, 7))
    body = "tuned::moe::Problem p; p.M = 1; std::cout << best(p)->INT8_MAX_ << INT8_MAX;"
    assert printed(tmp_path, body) == "7127"


def test_a_name_gains_an_underscore_only_where_it_is_a_macro(tmp_path):
    export(tmp_path, "ERANGE", {"TILE": 1, "TILE_": 2, "EVEN": 3}, "EDOM=5")
    body = """tuned::ERANGE_::Problem p; p.M = 1; p.EDOM_ = 5; const auto config = *best(p);
        std::cout << config.TILE__ << config.TILE_ << config.EVEN << TILE;"""
    assert printed(tmp_path, body, "-DTILE=4") == "1234"

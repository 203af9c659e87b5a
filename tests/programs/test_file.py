import shutil

import pytest
import torch

import warptune
from tests.processes import ROOT
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.space import Space

CONSTRAINT = "pace == 2 or fault == 'none'"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("device", "devise", "line 3: unknown key 'devise'; did you mean 'device'"),
        ('"cpu"', '"gpu"', "line 3: device: .*'cuda' or 'cpu'"),
        ('"paced"', '"my program"', "line 2: 'my program' cannot name a kernel"),
        ('"paced"', '"scan"', "line 2: A kernel named 'scan' is already registered"),
        ('run = ["{output}", "{n}"]', "", "paced.toml: the key 'run' is missing"),
        ('["{output}", "{n}"]', '"{output} {n}"', "line 5: run: no shell reads it"),
        ('"{pace}"', '"{pase}"', "line 4: in '{pase}', unknown name 'pase'; did you mean 'pace'"),
        ('"{pace}"', '"{pace.real}"', "line 4: .*unknown name 'pace.real'"),
        ('"{pace}"', '"{pace"', "line 4: '{pace' has a brace with no name"),
        ('"{pace}"', '"2"', "line 13: {pace} is in no command"),
        (', "{output}"]', ', "a.out"]', "line 4: build must use {output}"),
        ("<ms>", "<time>", "line 6: time: it needs one group named for its unit"),
        ("sum (", "sum ((", "line 17: output: it is no regular expression"),
        ("output =", "outptu =", "line 17: unknown key 'outptu'; did you mean 'output'"),
        ("2 * {n}", "{pace}", "line 18: .*unknown name 'pace'"),
        ("[check]", "[check]\nexpected = [42]", "line 16: .*either the `expected` values or a `run`"),
        ("[check]", '[check]\nfile = "out.txt"', "line 17: the file must be in {scratch}"),
        ("[2, 3]", "[2, 2]", "line 13: Knob 'pace' .* distinct"),
        ("[2, 3]", "2", "line 13: pace: it takes a list"),
        ("[knobs]", '[knobs]\nsources = ["*.sh"]', "line 13: 'sources' is for the whole program"),
        ("[knobs]", "[knobs]\nn = [1]", "line 10: {n} already stands for something else"),
        ("n = 21", 'n = "any text"', "line 10: n: it takes a whole number .* or choices"),
        ("n = 21", "n = 0", "line 10: a size is 1 or more"),
        ("n = 21", "n = { defualt = 1 }", "line 10: unknown key 'defualt'; did you mean 'default'"),
        ("time =", 'sources = ["*.c"]\ntime =', r"line 6: no file matches '\*.c'"),
        (CONSTRAINT, "pase > 1", "line 7: unknown name 'pase'; did you mean 'pace'"),
        (CONSTRAINT, "pace = 2", "line 7: 'pace = 2' is no expression"),
        (CONSTRAINT, "__import__('os')", "line 7: .* may have only"),
        (CONSTRAINT, "pace.__class__", "line 7: .* may have only"),
        (CONSTRAINT, "[x for x in fault]", "line 7: .* may have only"),
    ],
)
def test_a_mistake_is_named_with_its_place(program, old, new, message):
    with pytest.raises(InputError, match=message):
        program((old, new))


def test_constraints_see_knobs_and_fields(program):
    def paces(constraint, n):
        kernel = program((CONSTRAINT, constraint))
        space = Space(kernel, kernel.parse({"n": n}), "cpu")
        return [config.knobs["pace"] for config in space.ranked("program")]

    rule = "n % pace == 0 and max(pace, 1) in (2, 3)"
    assert [paces(rule, n) for n in (4, 9, 6)] == [[2], [3], [2, 3]]
    with pytest.raises(InputError, match=r"line 7: .* fails for n=2 pace=2 .* by zero"):
        paces("1 / (n - pace)", 2)


def test_a_problem_takes_only_numbers_and_declared_text(program):
    kernel = program(("n = 21", 'n = {}\nreal = ["float", "double"]'), ('"{n}"]', '"{n}", "{real}"]'))
    assert kernel.values(kernel.parse({"n": "2^4"})) == {"n": 16, "real": "float"}
    for given in ({}, {"n": "1; id"}, {"n": 1, "real": "--plugin=x"}):
        with pytest.raises(InputError):
            kernel.parse(given)
    with pytest.raises(InputError, match="cannot be launched"):
        warptune.launch("paced", torch.ones(1))


def test_the_fingerprint_follows_sources_commands_and_tools(program, tmp_path, monkeypatch):
    files = {
        "my program/src/deep.f90": "",
        "my program/Makefile": "",
        "my program/input.dat": "",
        "elsewhere/main.c": "#include <far.h>\n",
        "headers/far.h": "",
        "bin/cc": "",
    }
    for name, text in files.items():
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    build = ('"sh"', '"cc", "../elsewhere/main.c", "-I../headers", "--data=input.dat"')

    def hashes(*edits):
        return registry.code_hashes(program(build, *edits))

    seen = [hashes()]
    for name in [*files, "my program/body.sh"]:
        with (tmp_path / name).open("a") as file:
            file.write("1\n")
        seen.append(hashes())
    last = seen[-1]
    for edit in [('"{n}"]', '"{n}", "-v"]'), ("<ms>", "<us>"), ("[check]", '[env]\nA = "1"\n[check]')]:
        seen.append(hashes(edit))
    assert len({item["program"] for item in seen}) == len(seen)
    assert {item[""] for item in seen} == {last[""]}
    assert hashes(("2 * {n}", "3 * {n}"))[""] != last[""]

    (program.folder / "notes.txt").write_text("no source")
    assert hashes(("[2, 3]", "[2, 3, 4]  # one more")) == last
    copy = shutil.copytree(program.folder, tmp_path / "copy")
    for known in (registry._kernels, registry._variants, registry._origins):
        del known["paced"]
    registry.load_file(copy / "paced.toml")
    assert registry.code_hashes(registry.get("paced")) == last


def test_the_examples_load_and_the_manual_shows_one(program):
    for name, device, count in (("heat", "cpu", 16), ("transpose", "cuda", 20)):
        registry.load_file(ROOT / f"examples/programs/{name}/{name}.toml")
        kernel = registry.get(name)
        assert len(list(Space(kernel, kernel.parse({}), device).ranked("program"))) == count
    assert (ROOT / "examples/programs/heat/heat.toml").read_text() in (ROOT / "docs/programs.md").read_text()

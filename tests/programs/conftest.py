import pytest

from warptune.kernels.core import registry

# Its build writes a script that reports `pace` milliseconds, and then does what its `fault` says.
BUILD = """\
echo "$1 $2" >> "$LOG"
[ "$2" = unbuildable ] && { printf "first\\nmake.sh:2: error: no such pace\\nlast"; exit 1; } >&2
{ echo "#!/bin/sh"; echo "pace=$1 fault=$2"; cat body.sh; } > "$3"
chmod +x "$3"
"""
BODY = """\
sum=$(($1 * 2))
[ $fault = none ] || pace=0.001
case $fault in
    wrong) sum=0;;
    silent) exit 0;;
    later) [ -e "$LOG.seen" ] && sum=0; touch "$LOG.seen";;
esac
echo "took $pace ms"; echo "sum $sum"
case $fault in
    exits) echo "out of luck" >&2; exit 3;;
    killed) kill -SEGV $$;;
    hangs) sleep 600;;
esac
"""
PROGRAM = """\
version = 1
name = "paced"
device = "cpu"
build = ["sh", "make.sh", "{pace}", "{fault}", "{output}"]
run = ["{output}", "{n}"]
time = 'took (?P<ms>\\S+) ms'
constraints = ["pace == 2 or fault == 'none'"]

[problem]
n = 21

[knobs]
pace = [2, 3]
fault = ["none"]

[check]
output = 'sum (\\S+)'
run = ["awk", 'BEGIN {{ print "sum", 2 * {n} }}']
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Writes and loads the program, with pairs of old and new text replaced in its file."""
    registry.load_built_ins()
    for name in ("_kernels", "_variants", "_origins"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    monkeypatch.setenv("LOG", str(tmp_path / "builds.log"))
    (folder := tmp_path / "my program").mkdir()
    (folder / "make.sh").write_text(BUILD)
    (folder / "body.sh").write_text(BODY)

    def load(*edits):
        text = PROGRAM
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        load.file.write_text(text)
        registry.load_file(load.file)
        return registry.get("paced")

    load.folder, load.file, load.log = folder, folder / "paced.toml", tmp_path / "builds.log"
    return load

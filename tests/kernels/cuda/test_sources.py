"""Files, headers and options: what compiles, what counts in the hash, and whose line an error names."""

import shutil

import pytest

from examples import convolution  # noqa: F401 (it registers)
from tests.kernels.cuda import classics
from tests.kernels.test_compiled import H100
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.core.space import Config, Space
from warptune.kernels.cuda import headers
from warptune.kernels.cuda.kernel import CudaKernel
from warptune.kernels.cuda.nvrtc import CompileError
from warptune.kernels.cuda.packing import Packer
from warptune.tuner.backends import compiling


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(classics.SOURCES, tmp_path / "my sources")


def stencil(folder):
    return CudaKernel("heat::step", folder / "stencil.cu", include=[folder / "include"])


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def first_type(kernel, **macros):
    return str(kernel.compile("sm_90", **macros).binary.parameters[0])


@pytest.mark.parametrize("name", classics.PROBLEMS)
def test_kernels_as_people_write_them_compile_and_take_their_arguments(name, monkeypatch):
    monkeypatch.setattr("triton.knobs.runtime.interpret", False)
    kernel = registry.get(name)
    space = Space(kernel, kernel.parse(classics.PROBLEMS[name]), "cuda")
    config = next(iter(space.ranked(space.order()[0])))
    built = compiling.build(kernel, space.problem, config, H100)
    assert (built.status, built.reason) == ("ok", "")
    assert built.launches
    for compiled, _, arguments in compiling.trace(kernel, space.problem, config, H100):
        Packer(name, compiled.binary.parameters, compiled.binary.constants)(arguments)


@pytest.mark.parametrize(("block", "reason"), [((8, 4, 64), "2048 threads"), ((1, 1, 65), "deeper than 64")])
def test_a_block_that_is_too_large_is_never_launched(block, reason, monkeypatch):
    monkeypatch.setattr("triton.knobs.runtime.interpret", False)
    traced = compiling.Traced(classics.STENCIL.compile("sm_90", blockDim=block), (1,), ())
    monkeypatch.setattr(compiling, "trace", lambda *_: [traced])
    built = compiling.build(None, None, Config("written", {}), H100)
    assert built.status == "out_of_resources"
    assert reason in built.reason


def test_headers_count_in_the_hash_and_their_comments_and_place_do_not(folder):
    first = source_hash(stencil(folder))
    edit(folder / "include/real.h", "typedef", "// note\ntypedef")
    assert source_hash(stencil(folder)) == first == source_hash(classics.STENCIL)
    edit(folder / "include/real.h", "float", "double")
    assert source_hash(stencil(folder)) != first


@pytest.mark.parametrize(
    "arguments",
    [
        '"stencil.cu", include=["include"]',
        'FILE, options=["-Iinclude"]',
        'Path(__file__).with_name("stencil.cu"), include=[HERE / "include"]',
        'HERE / f"{name}.cu", include=[HERE / "include"]',
        """'#include "stencil.cu"', include=[HERE, HERE / "include"]""",
    ],
)
def test_files_count_in_the_hash_of_a_function_that_makes_its_kernel(folder, arguments, monkeypatch):
    (file := folder / "factory.py").write_text(
        "import functools, warptune\nfrom pathlib import Path\n"
        "HERE = Path(__file__).parent\nFILE = HERE / 'stencil.cu'\n"
        f"@functools.cache\ndef make(name):\n    return warptune.CudaKernel('heat::step', {arguments})\n"
        "def launch():\n    return make('stencil')\n"
    )
    monkeypatch.chdir(folder)
    exec(compile(file.read_text(), file, "exec"), names := {"__file__": str(file), "__name__": "factory"})
    first = source_hash(launch := names["launch"])
    edit(folder / "stencil.cu", "6 * u", "6 * /* note */ u")
    assert (launch().name, source_hash(launch)) == ("heat::step", first)
    edit(folder / "stencil.cu", "6 *", "7 *")
    second = source_hash(launch)
    edit(folder / "include/real.h", "float", "double")
    assert len({first, second, source_hash(launch)}) == 3


def test_options_count_in_the_hash():
    lists = [[], ["--use_fast_math"], ["-DA=1"], ["-DA=2"]]
    assert len({source_hash(CudaKernel("k", "", options=options)) for options in lists}) == 4


def test_what_was_hashed_is_what_is_compiled(folder):
    early = stencil(folder)
    edit(folder / "include/real.h", "float", "double")
    assert [first_type(early), first_type(stencil(folder))] == ["float32*", "float64*"]


@pytest.mark.parametrize(
    "lines",
    [
        '#include "include/real.h"',
        "#  include <real.h> // note",
        '#if WIDE\n#include "real.h"\n#else\n#include "absent.h"\n#endif',
        '#define HEADER "real.h"\n#include HEADER',
        '#include "FOLDER/include/real.h"\n#include "grids/box.h"',
    ],
)
def test_a_header_is_found_and_counted_however_it_is_named(folder, lines, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "k.cu").write_text(lines.replace("FOLDER", str(folder)) + "\n__global__ void k(real*) {}")
    first = CudaKernel("k", "k.cu", options=["-Iinclude"])
    edit(folder / "include/real.h", "float", "double")
    second = CudaKernel("k", "k.cu", options=["-I", "include"])
    assert [first_type(kernel, WIDE=1) for kernel in (first, second)] == ["float32*", "float64*"]
    assert source_hash(first) != source_hash(second)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("stencil.cu", "6 * u", "6 * v", r'stencil.cu\(13\): error: identifier "v" is undefined'),
        ("include/grids/box.h", "real rate", "rael rate", r'include/grids/box.h\(8\): error: .*"rael"'),
        ("stencil.cu", "real.h", "rael.h", r'stencil.cu\(3\): .*"rael.h". Give its folder in include='),
        ("stencil.cu", "}\n}  // namespace heat", "", r"stencil.cu\(\d+\).*expected"),
    ],
)
def test_an_error_names_the_users_file_and_line(folder, file, old, new, cause):
    edit(folder / file, old, new)
    with pytest.raises(CompileError, match=f"^.*{folder}/{cause}"):
        stencil(folder).compile("sm_90", A=1, B=2)


def test_options_reach_the_compiler():
    source = "__global__ void k(T* x) { *x = sinf(*x) * ON; }"
    exact, fast = (
        CudaKernel("k", source, options=["-DT=float", "-D", "ON", *more]).compile("sm_90").binary
        for more in (["-std=c++11"], ["--use_fast_math", "-std=c++20", "-arch=sm_90a"])
    )
    assert fast.registers < exact.registers
    with pytest.raises(CompileError, match=r"^.*unrecognized option --fast"):
        CudaKernel("k", source, options=["--fast"]).compile("sm_90")


def test_the_standard_headers_go_together():
    included = "".join(f"#include <{name}>\n" for name in headers.STANDARD if "cub" not in name)
    body = "*x = std::sqrt(*x) + FLT_MAX + INT_MAX + UINT32_MAX + INFINITY + NAN + M_PI; assert(x != NULL);"
    source = (
        f"{included}__global__ void k(std::conditional_t<true, std::uint16_t, int>, float* x) {{ {body} }}"
    )
    assert first_type(CudaKernel("k", source)) == "uint16"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.cu", {}, "absent.cu cannot be read: No such file"),
        ("", {"include": ["absent"]}, "include folder .*absent does not exist"),
        ("", {"include": "src"}, r"include is a list, such as \['src'\]"),
        ("", {"options": ["--pre-include=a.h"]}, "#include the file in the source"),
    ],
)
def test_a_mistake_is_named(source, options, message):
    with pytest.raises(InputError, match=message):
        CudaKernel("k", source, **options)

"""Start-up in a new process: without PyTorch, and with a corrupt or unwritable cache."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import uw_enhance
from uw_enhance import Enhancer
from uw_enhance.models.metadata import read_metadata
from uw_enhance.models.serialization import load_network, save_network
from uw_enhance.runtime import graph_cache

CUSTOM_WEIGHTS = Path(__file__).parents[1] / "stored/weights-1-mtur.safetensors"
HIDE_TORCH = "import sys; sys.modules.update(torch=None, onnxscript=None, onnx=None, onnx_ir=None);"
ENHANCE = (
    "import numpy, uw_enhance;"
    "image = numpy.random.default_rng(0).integers(60, 120, (48, 64, 3), 'u1');"
    "print(uw_enhance.Enhancer(device='cpu')(image).image.sum());"
)


def run_python(program, cache_directory=None, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    if cache_directory:
        environment["XDG_CACHE_HOME"] = str(cache_directory)
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def test_bundled_architectures_need_no_pytorch_and_send_no_telemetry(tmp_path):
    network = load_network(read_metadata("lite"))
    network.matrix_head.bias.data[9:12] -= 0.2
    save_network(network, tmp_path / "adapted", [])
    process = run_python(
        f"{HIDE_TORCH}{ENHANCE}"
        f"models = [{str(tmp_path / 'adapted')!r}, 'metaue', 'mtur'];"
        "[print(uw_enhance.Enhancer(model, 'cpu')(image).image.sum()) for model in models];"
        "import os; print(os.environ['ORT_DISABLE_TELEMETRY'])",
        tmp_path,
    )
    *sums, telemetry_disabled = process.stdout.split()
    assert (process.stderr, len(set(sums)), telemetry_disabled) == ("", 4, "1")


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "out.onnx"],
        ["images", "in.png", "out.png", "--model", "mtur", "--resolution", "native"],
        ["images", "in.png", "out.png", "--model", str(CUSTOM_WEIGHTS), "--device", "cpu"],
        ["images", "in.png", "out.png", "--device", "cuda"],
    ],
)
def test_missing_pytorch_is_one_line_that_names_the_extra(arguments, tmp_path):
    (tmp_path / "in.png").touch()
    process = run_python(
        f"{HIDE_TORCH}from uw_enhance.runtime import devices;"
        f"devices.has_nvidia_driver = lambda: {'cuda' in arguments};"
        f"from uw_enhance.cli.main import main; sys.exit(main({arguments}))",
        tmp_path,
        cwd=tmp_path,
    )
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert "pip install '.[torch]'" in line


def test_driver_without_pytorch_is_logged_once():
    process = run_python(
        f"{HIDE_TORCH}import uw_enhance; from uw_enhance.runtime import devices;"
        "devices.has_nvidia_driver = lambda: True;"
        "print(uw_enhance.Enhancer().device, uw_enhance.Enhancer('mtur').device)"
    )
    (line,) = process.stderr.splitlines()
    assert process.stdout == "cpu cpu\n"
    assert "'torch' extra" in line


@pytest.mark.slow
def test_kernel_cache_is_rebuilt_or_bypassed(tmp_path):
    expected = run_python(ENHANCE, tmp_path, check=True).stdout
    for pattern, corrupt in [
        ("*.nbi", lambda content: b""),
        ("*.nbc", lambda content: content[:999] + bytes(4096) + content[999 + 4096 :]),
    ]:
        path = next(tmp_path.rglob(pattern))
        path.write_bytes(corrupted := corrupt(path.read_bytes()))
        assert run_python(ENHANCE, tmp_path, check=True).stdout == expected
        assert path.read_bytes() != corrupted
    times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    run_python(ENHANCE, tmp_path, check=True)
    assert times == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert run_python(ENHANCE, tmp_path / "full", preexec_fn=limit_file_size).stdout == expected
    assert run_python(ENHANCE, "/dev/null/cache").stdout == expected
    assert not list(Path(uw_enhance.__file__).parent.rglob("*.nbi"))


def test_graph_cache_is_rebuilt_or_bypassed(tmp_path, monkeypatch):
    weights, exports = read_metadata(CUSTOM_WEIGHTS), []
    monkeypatch.setattr(graph_cache, "_run_export", lambda _: exports.append(1) or b"graph")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [graph_cache.load_graph(weights) for _ in range(2)] == [b"graph"] * 2
    assert len(exports) == 1
    next(tmp_path.rglob("*.onnx")).write_bytes(b"gr\0\0h")
    assert [graph_cache.load_graph(weights) for _ in range(2)] == [b"graph"] * 2
    assert len(exports) == 2
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    assert graph_cache.load_graph(weights) == b"graph"


@pytest.mark.parametrize("pattern", graph_cache.GRAPH_SOURCES)
def test_graph_source_patterns_match_files(pattern):
    assert list(Path(uw_enhance.__file__).parent.glob(pattern))


def test_export_process_exits_when_parent_is_killed(tmp_path, wait_until):
    program = f"import uw_enhance; uw_enhance.Enhancer({str(CUSTOM_WEIGHTS)!r}, 'cpu')"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with psutil.Popen([sys.executable, "-c", program], env=environment) as parent:
        wait_until(parent.children)
        (child,) = parent.children()
        child_output = Path(f"/proc/{child.pid}/fd/1").open("rb")  # noqa: SIM115
        parent.kill()
    with child_output:
        assert child_output.read() == b""  # end of file, with no graph


def test_mismatched_tensors_are_rejected(tmp_path):
    network = load_network(read_metadata("lite"))
    network.matrix_head.bias.data = network.matrix_head.bias.data[:5]
    save_network(network, tmp_path / "weights", [])
    with pytest.raises(uw_enhance.InputError, match="do not match"):
        Enhancer(tmp_path / "weights", "cpu")

import json
from html.parser import HTMLParser

import cv2
import pytest
from detectors import pad_rows, write_onnx_detector
from recordings import write_bag, write_video

from uw_enhance.cli.main import main
from uw_enhance.quality.metrics import compute_psnr

HTML_INJECTION = "<img src=x onerror=alert(1)>"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def run_compare(source, tmp_path, *options):
    assert (
        main(["compare", str(source), "-o", str(tmp_path / "report.html"), *map(str, options)]) == 0
    )
    return json.loads((tmp_path / "report.json").read_text()), ParsedPage(tmp_path / "report.html")


def test_compare_samples_segments_of_a_long_video(pan, tmp_path):
    source = write_video(tmp_path / "dive.mp4", (pan + pan[::-1]) * 20)
    report, page = run_compare(
        source, tmp_path, "--runs", 3, "--run-length", 4, "--model", "lite", "--model", "mtur"
    )
    assert list(report["versions"]) == ["raw", "baseline", "lite", "mtur"]
    assert [round(frame["time_s"] * 25) for frame in report["frames"]] == [
        start + offset for start in (0, 160, 320) for offset in range(4)
    ]
    assert "12 of 480 frames" in page.text
    raw, lite = (report["versions"][name]["summary"] for name in ("raw", "lite"))
    assert raw["flicker"] == pytest.approx(0, abs=1e-6)
    assert lite["inlier_matches"] > raw["inlier_matches"]
    assert lite["track_length"] >= 2
    assert sum(tag == "input" for tag, _ in page.tags) == 6 * 3


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3", "ROS1"])
def test_compare_reads_the_selected_bag_topic(storage, pan, tmp_path, capsys):
    source = write_bag(tmp_path / ("in.bag" if storage == "ROS1" else "in"), pan, storage)
    assert main(["compare", str(source), "-o", str(tmp_path / "report.html")]) == 1
    assert "--topic: /aft/color/compressed, /front/image_raw" in capsys.readouterr().err
    report, _ = run_compare(
        source, tmp_path, "--topic", "/front/image_raw", "--runs", 2, "--run-length", 3
    )
    assert [frame["run"] for frame in report["frames"]] == [0, 0, 0, 1, 1, 1]
    assert report["frames"][3]["time_s"] > 0.15


def test_compare_uses_references_and_a_detector_and_escapes_html(
    scene, lite, tmp_path, monkeypatch
):
    for directory, pixels in ((HTML_INJECTION, scene), ("references", 255 - scene)):
        (tmp_path / directory).mkdir()
        cv2.imwrite(str(tmp_path / directory / f"{HTML_INJECTION}.png"), pixels[..., ::-1])
    (tmp_path / "my_detector.py").write_text(
        f"def find(rgb):\n"
        f"    return [(1, 2, 30, 40, 0.75, {HTML_INJECTION!r})] * int(rgb[..., 0].max() > 240)"
    )
    monkeypatch.chdir(tmp_path)
    report, page = run_compare(
        tmp_path / HTML_INJECTION,
        tmp_path,
        "--references",
        "references",
        "--detector",
        "my_detector:find",
    )
    raw, enhanced = (report["versions"][name]["summary"] for name in ("raw", "lite"))
    assert enhanced["psnr"] == compute_psnr(lite(scene).image, 255 - scene)
    assert (raw["detections"], enhanced["detections"], enhanced["confidence"]) == (0, 1, 0.75)
    assert enhanced["flicker"] is None
    assert HTML_INJECTION in page.text
    assert all(
        attributes["src"].startswith("data:") for _, attributes in page.tags if "src" in attributes
    )
    assert (
        main(["compare", HTML_INJECTION, "-o", "other.html", "--detector", "my_detector:typo"]) == 1
    )


@pytest.fixture
def labelled_images(pan, tmp_path, monkeypatch):
    """Twelve images in the working directory, with one YOLO label each."""
    monkeypatch.chdir(tmp_path)
    for directory in ("images", "labels"):
        (tmp_path / directory).mkdir()
    for index, rgb in enumerate(pan):
        cv2.imwrite(f"images/{index}.png", rgb[..., ::-1])
        (tmp_path / f"labels/{index}.txt").write_text("0 0.5 0.5 0.25 0.5")
    return "images"


@pytest.mark.parametrize(("condition", "outcome"), [(">", "helps"), ("<", "hurts")])
def test_compare_scores_all_labelled_images(labelled_images, condition, outcome, tmp_path, capsys):
    (tmp_path / f"red_{outcome}.py").write_text(
        f"def find(rgb):\n"
        f"    is_found = rgb[..., 0].mean() {condition} 0.8 * rgb[..., 1].mean()\n"
        f"    return [(60, 30, 100, 90, 0.1, 0)] * int(is_found)"
    )
    options = "--labels", "labels", "--detector", f"red_{outcome}:find", "--run-length", 1
    report, page = run_compare(labelled_images, tmp_path, *options)
    scores, change = report["labels"]["versions"]["lite"], 100 if outcome == "helps" else -100
    assert report["labels"]["image_count"] == 12
    assert [scores["ap50_change"], *scores["ap_change_interval"]] == pytest.approx([change] * 3)
    assert report["versions"]["lite"]["summary"]["detections"] == 0  # below a confidence of 0.25
    outcomes = [verdict["outcome"] for verdict in report["verdicts"]["lite"].values()]
    assert outcomes == [outcome, "not measured", "not measured"]
    assert page.text.index(outcome.capitalize()) < page.text.index("UIQM")
    assert ("retrain" in page.text) == (outcome == "hurts")
    assert f"lite, detection: {outcome}" in capsys.readouterr().out


def test_compare_runs_an_onnx_detector(labelled_images, tmp_path):
    output = pad_rows([[32, 32, 16, 24, 0.9]], 84).transpose(0, 2, 1)
    write_onnx_detector("a.onnx", output, names={0: HTML_INJECTION})
    options = "--labels", "labels", "--detector", "a.onnx"
    report, page = run_compare(labelled_images, tmp_path, *options)
    assert report["labels"]["versions"]["raw"]["ap"] == pytest.approx(100)
    assert report["verdicts"]["lite"]["detection"]["outcome"] == "no measurable difference"
    assert HTML_INJECTION in page.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("images --labels labels", "--labels needs --detector"),
        ("labels --labels labels --detector a.onnx", "needs a directory of images"),
        ("images --labels labels/0.txt --detector a.onnx", "neither a COCO JSON file"),
        ("images --labels labels --detector a.onnx", "returns 1×1000"),
    ],
)
def test_compare_rejects_labels_or_detector_in_one_line(
    labelled_images, arguments, cause, tmp_path, capsys
):
    write_onnx_detector("a.onnx", [[0] * 1000])
    assert main(["compare", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.glob("report.*"))


def test_stability_verdict_credits_the_removal_of_camera_flicker(scene, tmp_path):
    for index in range(14):  # the white balance alternates, and gray-world cancels that
        gains = [1, 0.8, 1] if index % 2 else [1, 1, 0.8]
        cv2.imwrite(str(tmp_path / f"{index:02}.png"), (scene[::4, ::4] * gains).astype("uint8"))
    report, _ = run_compare(tmp_path, tmp_path, "--rate-hz", 10)
    assert report["verdicts"]["baseline"]["stability"]["outcome"] == "helps"

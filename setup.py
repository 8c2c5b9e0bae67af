"""The package's metadata. It is in this file because colcon cannot read it from pyproject.toml."""

from glob import glob

from setuptools import find_packages, setup

# Lower bounds stay low, so that installing does not replace a robot's own NumPy or PyTorch.
TORCH = ["onnx-ir>=1", "onnxscript>=0.7", "torch>=2.8"]
OFFLINE = [
    "av>=19.2",
    "imagecodecs>=2025.3.30",
    "lz4>=4.3",
    "mcap>=1.7",
    "rosbags>=0.11.11",
    "ruamel.yaml>=0.18",
    "tifffile>=2024.8",
    "tifftools>=1.5",
    "tqdm>=4.60",
    "zstandard>=0.22",
]
LIVE = ["aiohttp>=3.12", "av>=19.2"]
REPORT = [*OFFLINE, "jinja2>=3.1", "pycocotools>=2.0.7", "scikit-image>=0.22", "scipy>=1.11.4"]
TRAIN = [*REPORT, *TORCH, "h5py>=3.10", "huggingface-hub>=1", "pydantic>=2.7", "tensorboard>=2.18"]
LABEL = [*TRAIN, "transformers>=5"]
DATA_FILES = {
    "": ["package.xml"],
    "config": glob("config/*.*"),
    "config/recipes": glob("config/recipes/*.yaml"),
    "examples": glob("examples/*.py"),
    "launch": glob("launch/*.py"),
    "uw_enhance_msgs/msg": glob("uw_enhance_msgs/msg/*.msg"),
}

setup(
    name="uw_enhance",
    version="0.2.0",
    description="Real-time underwater image enhancement for robots",
    license="Apache-2.0",
    python_requires=">=3.12",
    packages=find_packages(include=["uw_enhance", "uw_enhance.*", "uw_training", "uw_training.*"]),
    package_data={"uw_enhance": ["py.typed", "weights/*", "quality/*.html", "live/static/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/uw_enhance"]),
        *(
            (f"share/uw_enhance/{directory}".rstrip("/"), files)
            for directory, files in DATA_FILES.items()
        ),
    ],
    install_requires=[
        "llvmlite>=0.42",
        "numba>=0.59",
        "numpy>=1.26",
        "onnxruntime>=1.18",
        "opencv-python-headless>=4.11",
        "pillow>=11",
        "psutil>=5.9",
        "safetensors>=0.4",
    ],
    extras_require={
        "torch": TORCH,
        "offline": OFFLINE,
        "live": LIVE,
        "report": REPORT,
        "train": TRAIN,
        "label": LABEL,
        "cluster": [*OFFLINE, "distributed>=2024.8"],
        "test": ["pytest>=8", "hypothesis>=6.100"],
    },
    entry_points={
        "console_scripts": [
            "enhance_node = uw_enhance.ros.main:main",
            "uw-enhance = uw_enhance.cli.main:main",
            "uw-train = uw_training.cli:main",
        ]
    },
)

#!/bin/bash
# Build the environment: the Python libraries, ROS if none is sourced, and both packages.
# UW_VENV is its directory, PYTHON the interpreter, and UW_PINS the pin file without its suffix.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${UW_VENV:-.venv}
pins=${UW_PINS:-requirements/latest}

sourced_ros=false
if [ -n "${ROS_DISTRO:-}" ] && [ ! -e "$venv/ros-wheels" ]; then
    sourced_ros=true
fi

if [ ! -e "$venv/bin/uv" ]; then
    if $sourced_ros; then
        # rclpy is built for the system's Python, and needs some of its packages.
        "${PYTHON:-python3}" -m venv --system-site-packages "$venv"
    else
        preferred_python=$(command -v "python$(cat .python-version)" || echo python3)
        "${PYTHON:-$preferred_python}" -m venv "$venv"
    fi
    touch "$venv/COLCON_IGNORE"
    "$venv/bin/python" -m pip install --quiet uv
fi

rm -rf uw_enhance.egg-info  # an earlier build's metadata would hide the installed version
if $sourced_ros; then
    # pip, which keeps the system's PyTorch. ROS's messages are compiled against its NumPy.
    numpy=$("$venv/bin/python" -c 'import numpy; print(numpy.__version__)')
    "$venv/bin/python" -m pip install --editable '.[label,cluster,live,test]' "numpy==$numpy" \
        colcon-common-extensions 'setuptools>=77,<80'
else
    touch "$venv/ros-wheels"
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode \
        --requirements "$pins.txt"
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --no-deps --no-build-isolation --editable .
    "$venv/bin/python" tools/relocate_wheels.py
fi

. tools/env.sh
# An earlier build links to each data file, and fails if one has since been removed.
rm -rf "$venv/colcon/build/uw_enhance" "$venv/colcon/install/uw_enhance"
python -m colcon --log-base "$venv/colcon/log" build --symlink-install \
    --build-base "$venv/colcon/build" --install-base "$venv/colcon/install" \
    --cmake-args -DBUILD_TESTING=OFF "-DPython3_EXECUTABLE=$(command -v python)" -Wno-dev

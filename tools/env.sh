# Enter the environment that `make setup` built:  . tools/env.sh
# bash and zsh can do so from anywhere; other shells, from the project's root.
if [ -n "${BASH_VERSION:-}" ]; then
    uw_root=$(dirname "$BASH_SOURCE")/..
elif [ -n "${ZSH_VERSION:-}" ]; then
    uw_root=$(dirname "$0")/..
else
    uw_root=.
fi
uw_venv=$(cd "$uw_root" && cd "${UW_VENV:-.venv}" && pwd) || return 1
uw_options=$-
set +u  # colcon's scripts read unset variables
. "$uw_venv/bin/activate"
if [ -e "$uw_venv/ros-wheels" ]; then
    export AMENT_PREFIX_PATH="$uw_venv${AMENT_PREFIX_PATH:+:$AMENT_PREFIX_PATH}"
fi
if [ -e "$uw_venv/colcon/install/local_setup.sh" ]; then
    COLCON_CURRENT_PREFIX="$uw_venv/colcon/install"
    . "$uw_venv/colcon/install/local_setup.sh"
fi
case $uw_options in *u*) set -u ;; esac
unset uw_root uw_venv uw_options

#!/bin/sh
# Install the committed lpslib with plain pip into new environments outside the repository: from a
# wheel, and from a git URL beside the latest LeRobot. `make check-install` runs this.
# Each environment takes up to 8 GB. PRESET=quick runs the whole main job instead of a smoke run.
set -eu

repository=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet . "$scratch/clone"
"$UV" build --quiet --wheel --out-dir "$scratch/dist" "$scratch/clone"
cd "$scratch"

check_install() {
    echo "check-install: pip install $*"
    "$repository/.venv/bin/python" -m venv environment
    environment/bin/pip install --quiet "$@"
    environment/bin/pip check
    environment/bin/pip list 2>/dev/null | grep -iE '^(lerobot|mujoco|numpy|opencv|robosuite|torch )'
    environment/bin/lps run --preset "${PRESET:-smoke}" --out run
    environment/bin/lps evaluate --task can --episodes 4
    environment/bin/lps course course
}

check_install "$(echo dist/*.whl)[notebooks]"
environment/bin/papermill --cwd course/notebooks course/notebooks/00_tour.ipynb tour.ipynb
rm -rf environment run course

check_install "git+file://$scratch/clone" "lerobot[diffusion]"
environment/bin/python -c 'import lpslib.agents, lerobot.policies.diffusion.modeling_diffusion'
echo "check-install: passed"

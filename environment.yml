# From the repository root: conda env create -f environment.yml && conda activate lpslib
name: lpslib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch-cpu # with an NVIDIA GPU: pytorch-gpu
  - torchvision # for lps flow --estimator raft
  # Headless rendering on Linux, with no system package. Elsewhere, delete these five lines.
  - mesalib
  - libegl-devel
  - libgl
  - libglib
  - c-compiler # for evdev, which robosuite requires on Linux
  - pip
  - pip:
      - -e .[cluster,franka,notebooks,test]

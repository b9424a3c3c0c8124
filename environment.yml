# conda env create -f environment.yml && conda activate dgkit && dgkit build
# conda installs Python. pip installs the rest: conda-forge has no torch for Python 3.15.
name: dgkit
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]

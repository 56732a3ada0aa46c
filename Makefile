BIN := .venv/bin
READY := .venv/.ready
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
CHAPTERS := $(sort $(wildcard notebooks/*.ipynb))
# The uv on the path, or else one that pip installs under the repository.
export UV := $(or $(shell command -v uv),.venv-uv/bin/uv)

# Without cached bytecode, every worker and subprocess would spend seconds compiling torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint lab notebooks tables site setup lock check-install

run: $(READY)
	$(BIN)/lps run --out runs/quick

test: lint
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist loadfile tests
	$(ONE_THREAD) $(BIN)/pytest -n 2 --dist loadfile --nbval-lax --nbval-current-env notebooks

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy lpslib

# Served from the root, since the chapters link to figures/ and docs/.
lab: $(READY)
	$(BIN)/jupyter lab --ServerApp.root_dir=. notebooks/00_tour.ipynb

# One chapter: make notebooks CHAPTERS=notebooks/00_tour.ipynb
notebooks: $(READY)
	$(ONE_THREAD) $(BIN)/python -m lpslib.lessons.publish $(CHAPTERS)

# From the records. With RERUN=runs/again, the experiments are first run again in that directory.
tables: $(READY)
ifdef RERUN
	mkdir -p $(RERUN)
	$(BIN)/papermill --log-output notebooks/08_ablations.ipynb $(RERUN)/08_ablations.ipynb \
		-r rerun $(RERUN) -r figures $(RERUN)/figures -r options "$(OPTIONS)"
else
	$(ONE_THREAD) $(BIN)/python -m lpslib.lessons.publish notebooks/08_ablations.ipynb
	$(BIN)/python -m lpslib.studies.tables
endif

site: $(READY)
	$(BIN)/sphinx-build --quiet --conf-dir docs/site --doctree-dir build/doctrees . build/site
	rm -rf site && cp -r build/site site

setup: $(READY)

$(READY): uv.lock pyproject.toml .python-version scripts/setup.sh | $(UV)
	@scripts/setup.sh
	@touch $@

.venv-uv/bin/uv:
	python3 -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

# After a change to pyproject.toml's dependencies. Versions already locked are kept.
lock: | $(UV)
	$(UV) lock

# Installs a wheel and a git URL with plain pip, and runs each outside the repository.
check-install: $(READY)
	scripts/check-install.sh

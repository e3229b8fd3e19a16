PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
JOBS ?= 2

.PHONY: train test lint weights

train: $(READY) | corpora/indoor
	$(BIN)/python train.py --config configs/both.yaml --data.path corpora/indoor --run_dir checkpoints/quickstart --trainer.max_epochs 12
	$(BIN)/python evaluate.py --checkpoint checkpoints/quickstart/best.ckpt --data.path corpora/indoor --out checkpoints/quickstart/report

test: $(READY)
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Weights like the shipped ones, from the simulator alone. docs/smoothing.md says how those are finished.
weights: $(READY) | corpora/mixed
	$(BIN)/python train.py --config configs/pretrain.yaml --data.path corpora/mixed --run_dir checkpoints/pretrain
	$(BIN)/trackb export --checkpoint checkpoints/pretrain/last.ckpt --out checkpoints/pretrain/weights.pt --overwrite

corpora/indoor: | $(READY)
	$(BIN)/trackb simulate indoor --out $@ --seed 0

corpora/mixed: | $(READY)
	$(BIN)/trackb simulate mixed --out $@ --seed 0 --videos 16000 --jobs $(JOBS)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e ".[dev]"
	touch $@

# The hooks run the pinned tools in .venv, which `make lint` creates. Enable them with `pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: lint-imports
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: (\.py|^pyproject\.toml)$
        pass_filenames: false

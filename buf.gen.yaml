# Run through `make generate`, which puts the pinned plugins on PATH.
version: v2
plugins:
  - local: [python, scripts/protoc_gen_python.py]
    out: server
    strategy: all
  - local: protoc-gen-mypy
    out: server
    opt: quiet
  - local: protoc-gen-mypy_grpc
    out: server
    opt: quiet

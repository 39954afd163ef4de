# Run through `make generate`, which installs the pinned plugins.
version: v2
managed:
  enabled: true
  override:
    - file_option: go_package
      value: turnwire.invalid/turnwire/turnwirev1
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
  - local: [go, -C, clients/go, tool, protoc-gen-go]
    out: clients/go
    opt: module=turnwire.invalid/turnwire
  - local: [go, -C, clients/go, tool, protoc-gen-go-grpc]
    out: clients/go
    opt: module=turnwire.invalid/turnwire
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]

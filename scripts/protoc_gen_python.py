"""A buf plugin for the Python and gRPC generators, which grpcio-tools offers only inside protoc."""

import sys
import tempfile
from pathlib import Path

from google.protobuf.compiler.plugin_pb2 import CodeGeneratorRequest, CodeGeneratorResponse
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc


def generate(request: CodeGeneratorRequest) -> CodeGeneratorResponse:
    response = CodeGeneratorResponse(
        supported_features=CodeGeneratorResponse.FEATURE_PROTO3_OPTIONAL
    )
    with tempfile.TemporaryDirectory() as folder:
        descriptors = Path(folder, "descriptors.binpb")
        descriptors.write_bytes(FileDescriptorSet(file=request.proto_file).SerializeToString())
        options = [
            f"--descriptor_set_in={descriptors}",
            f"--python_out={folder}",
            f"--grpc_python_out={folder}",
        ]
        if protoc.main(["protoc", *options, *request.file_to_generate]):
            sys.exit("protoc failed")
        for path in sorted(Path(folder).rglob("*.py")):
            response.file.add(name=path.relative_to(folder).as_posix(), content=path.read_text())
    return response


if __name__ == "__main__":
    request = CodeGeneratorRequest.FromString(sys.stdin.buffer.read())
    sys.stdout.buffer.write(generate(request).SerializeToString())

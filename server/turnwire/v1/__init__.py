"""The messages, enums and raw stubs generated from `protos/turnwire/v1`."""

from turnwire.v1.chat_pb2 import *  # noqa: F403
from turnwire.v1.chat_pb2_grpc import ChatServiceStub as ChatServiceStub
from turnwire.v1.errors_pb2 import *  # noqa: F403
from turnwire.v1.events_pb2 import *  # noqa: F403
from turnwire.v1.history_pb2 import *  # noqa: F403

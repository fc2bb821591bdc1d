"""Between the engine's types and the messages of `protos/`, which share their field names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from pydantic import BaseModel

from plugin_server.annotations.detections import NucleusFeatures
from plugin_server.api.features import Feature, JsonFeatures, texts_of
from plugin_server.api.results import Result, Summary
from plugin_server.core.geometry import BoxPx
from plugin_server.core.jobs import (
    EmbeddedTiles,
    EncodedTile,
    Event,
    FilePiece,
    Progress,
    Provisional,
    Text,
)
from plugin_server.rpc.generated import service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["SlideQuery"]
MAX_MESSAGE_BYTES = 4 << 20
_BATCH_BYTES = 1 << 20

M = TypeVar("M", bound=BaseModel)


def request_class(method: MethodDescriptor) -> type[Message]:
    return GetMessageClass(method.input_type)


def response_class(method: MethodDescriptor) -> type[Message]:
    return GetMessageClass(method.output_type)


def to_message(model: BaseModel, kind: type[Message]) -> Message:
    return ParseDict(model.model_dump(mode="json", exclude_none=True), kind())


def to_request(message: Message, kind: type[M]) -> M:
    """A field at proto3's zero value was not given, and takes the request's default."""
    values = MessageToDict(message, preserving_proto_field_name=True)
    raw = {field.name: value for field, value in message.ListFields() if isinstance(value, bytes)}
    return kind(**values | raw)


def to_summary(message: Message, kind: type[M]) -> M:
    values = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    return kind.model_validate(values)


def event_messages(event: Event, kind: Callable[..., Message]) -> Iterator[Message]:
    match event:
        case Progress():
            yield kind(progress=asdict(event))
        case Text():
            yield kind(text=event.text)
        case FilePiece():
            yield kind(piece=event.data)
        case EncodedTile():
            yield kind(tile={"box": asdict(event.box), "png": event.png})
        case EmbeddedTiles():
            yield kind(embedded=asdict(event))
        case Provisional():
            yield from (kind(provisional={"geojson": part}) for part in _batches(event.features))


def result_messages(
    result: Result[Summary], kind: Callable[..., Message], as_columns: bool = False
) -> Iterator[Message]:
    if as_columns and isinstance(result.features, NucleusFeatures):
        yield from (kind(columns=part) for part in result.features.columns())
    else:
        yield from (kind(features={"geojson": part}) for part in _batches(result.features))
    yield ParseDict({"summary": result.summary.model_dump(mode="json", exclude_none=True)}, kind())


def to_event(response: Any) -> Event | None:
    """The event in a streamed response, or None if it holds something else."""
    match response.WhichOneof("event"):
        case "progress":
            progress = response.progress
            return Progress(progress.stage, progress.done, progress.total)
        case "text":
            return Text(response.text)
        case "piece":
            return FilePiece(response.piece)
        case "tile":
            box = response.tile.box
            return EncodedTile(BoxPx(box.x, box.y, box.width, box.height), response.tile.png)
        case "embedded":
            return EmbeddedTiles(response.embedded.corners, response.embedded.vectors)
        case "provisional":
            return Provisional(JsonFeatures(list(response.provisional.geojson)))
    return None


def _batches(features: Sequence[Feature]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for text in map(str.encode, texts_of(features)):
        if batch and size + len(text) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text)
    if batch:
        yield batch

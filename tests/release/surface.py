"""The public surface of whichever slidequery is imported, as one fact a line.

It is the command line, the service, and the Python names that the manual of 0.2 shows. A later
release may add facts. It may lose none, and may not require more of a caller.
"""

import enum
import inspect
import pkgutil
import typing
from importlib import import_module

import typer
from google.protobuf import descriptor_pb2

_CALLS = (
    *("ask", "capabilities", "describe", "embed", "export_nuclei", "find", "get_tissue_model"),
    *("graph", "index", "measure", "nuclei", "preview", "put_tissue_model", "scan", "teach"),
    "tissue",
)
SHOWN = {
    "plugin_server": (
        "connect export_run Progress Provisional Text SlideQueryError.worded "
        "Result.features Result.summary Result.geojson Result.save Result.table "
        + " ".join(f"Client.{call}" for call in _CALLS)
    ),
    "plugin_server.qupath": (
        "Addition export_annotations project_images read_objects read_regions write_project"
    ),
    "pknet": "load CheckpointError DataError ExpressionError PKNetError",
    "pknet.model": "Model.ground",
    "pknet.knowledge": (
        "cell_type_of classes_named describe read_expression read_topic short_name "
        "ExpressionError UnmeasurableError"
    ),
    "pathrag": "answer image_scene ChatModel Focus Method.named",
    "pathrag.nuclei.detector": "NucleiDetector.detect",
}
"""For each module, the names that the manual shows."""
_SHOWN_OPTIONS = {"device", "knowledge", "method", "mpp", "nuclei", "path", "tissue", "vlm"}
"""The optional parameters that it shows outside `plugin_server`."""
REQUIRES = " requires "
_PLAIN = (str, int, float, type(None))


def surface():
    from plugin_server.cli.app import app

    return sorted({*_commands(typer.main.get_command(app), "slidequery"), *_protos(), *_python()})


def broken(released, now):
    """The released facts that are gone, and what is newly required of released calls."""
    released, now = set(released), set(now)
    lost = [f"lost: {fact}" for fact in released - now if REQUIRES not in fact]
    demands = [fact for fact in now - released if REQUIRES in fact]
    return sorted(lost + [f"new: {it}" for it in demands if it.split(REQUIRES)[0] in released])


def _commands(command, path):
    yield path
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        is_argument = one in arguments
        names = [f"argument {arguments.index(one) + 1}"] if is_argument else one.opts
        if one.required:
            yield f"{path}{REQUIRES}{min(names)}"
        for name in [*names, *one.secondary_opts]:
            is_flag = getattr(one, "is_flag", False)
            yield f"{path} takes {name}{' as a switch' * is_flag}"
            if one.multiple or one.nargs == -1:
                yield f"{path} takes {name} several times"
            for choice in _choices(one):
                yield f"{path} takes {name} {choice}"
            if one.default is not None and isinstance(one.default, _PLAIN) and not is_flag:
                yield f"{path} takes {name}, by default {one.default}"
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


def _choices(parameter):
    if hasattr(parameter, "type"):  # an older typer, which is built on click
        return getattr(parameter.type, "choices", ())
    kind = parameter.type_descriptor.annotation
    kinds = [it for it in (kind, *typing.get_args(kind)) if isinstance(it, enum.EnumType)]
    return [member.value for kind in kinds for member in kind]


def _protos():
    service = import_module("plugin_server.rpc.generated.service_pb2").DESCRIPTOR
    seen = set()

    def fields(message):
        if message.full_name in seen:
            return
        seen.add(message.full_name)
        for field in message.fields:
            kind = descriptor_pb2.FieldDescriptorProto.Type.Name(field.type)
            kind = field.message_type.full_name if field.message_type else kind
            label = "repeated" if field.is_repeated else "optional" * field.has_presence
            yield " ".join(f"{field.full_name} = {field.number} is {label} {kind}".split())
            if field.message_type:
                yield from fields(field.message_type)

    for method in (m for one in service.services_by_name.values() for m in one.methods):
        reply = "stream " * method.server_streaming + method.output_type.full_name
        yield f"rpc {method.full_name}({method.input_type.full_name}) returns {reply}"
        yield from fields(method.input_type)
        yield from fields(method.output_type)


def _python():
    for module, names in SHOWN.items():
        for name in names.split():
            yield from _object(module, name)
    errors = import_module("plugin_server.errors")
    for name, value in vars(errors).items():
        if inspect.isclass(value) and issubclass(value, errors.SlideQueryError):
            yield from _object(errors.__name__, name)


def _object(module, name):
    """Nothing, if the name is gone."""
    path, (owner, _, member) = f"{module}.{name}", name.partition(".")
    try:
        value = pkgutil.resolve_name(f"{module}:{owner}")
        if member:
            value = None if member in inspect.get_annotations(value) else getattr(value, member)
    except (ImportError, AttributeError):
        return
    yield path
    if inspect.isroutine(value):
        yield from _parameters(path, value)
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:-2])
    elif name == "Addition":  # the only class whose arguments the manual shows
        yield from _parameters(path, value)


def _parameters(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, one in enumerate(parameters, 1):
        is_shown = path.startswith("plugin_server") or one.name in _SHOWN_OPTIONS
        if not is_shown and one.default is not one.empty:
            continue
        if one.kind is one.VAR_KEYWORD:
            for keywords in typing.get_args(one.annotation):  # Unpack[Options]
                names = getattr(keywords, "__annotations__", ())
                yield from (f"{path} takes {name}=" for name in names)
        elif one.kind is not one.VAR_POSITIONAL:
            if one.kind is not one.POSITIONAL_ONLY:
                yield f"{path} takes {one.name}="
            if one.kind is not one.KEYWORD_ONLY:
                yield f"{path} takes {one.name} in place {position}"
            if one.default is one.empty:
                yield f"{path}{REQUIRES}{one.name}"
            elif one.default is not None and isinstance(one.default, _PLAIN):
                yield f"{path} takes {one.name}=, by default {one.default}"

"""Write plugin_server/rpc/generated from the .proto files, or with --check, compare the two."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

PROTOS = Path(__file__).resolve().parent
TARGET = PROTOS.parent / "plugin_server" / "rpc" / "generated"


def generate() -> dict[str, str]:
    files = {"__init__.py": '"""Written by protos/generate.py. Do not edit."""\n'}
    sources = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.rglob("*.proto"))
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as out:
        options = ["-I.", f"--python_out={out}", f"--mypy_out=quiet:{out}"]
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options, *sources],
            cwd=PROTOS,
            env={**os.environ, "PATH": search_path},
            check=True,
        )
        for path in Path(out).rglob("*_pb2.py*"):
            # protoc imports by the proto package's name; ours lives inside plugin_server.
            here = "from plugin_server.rpc.generated import"
            files[path.name] = re.sub(r"(?m)^from slidequery\.v1 import", here, path.read_text())
    return files


def main() -> None:
    wanted = generate()
    present = {path.name: path.read_text() for path in TARGET.glob("*.py*")}
    if "--check" in sys.argv:
        sys.exit(None if wanted == present else "Generated code is stale: run `make protos`.")
    TARGET.mkdir(exist_ok=True)
    for name in present.keys() - wanted.keys():
        (TARGET / name).unlink()
    for name, text in wanted.items():
        (TARGET / name).write_text(text)


if __name__ == "__main__":
    main()

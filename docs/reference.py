"""Writes reference.md from the commands, the settings and the dictionary of columns.

Run `python -m docs.reference` in the project's folder.
"""

import ast
import inspect
import re
import tomllib
from enum import EnumType
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer

from plugin_server.cli.app import app
from plugin_server.cli.one_slide import Where
from plugin_server.core import settings
from plugin_server.operations.measure.dictionary import DEFINITIONS, column_patterns
from plugin_server.runs.methods import dictionary

PAGE = Path(__file__).with_suffix(".md")
_VALUES = {Path: "PATH", int: "N", float: "NUMBER", str: "TEXT"}
_PLACEHOLDERS = {
    "cells": "CELL nuclei",
    "name": "CLASS",
    "nests": "tumour or epithelial",
    "scored": "the cells",
}


def page():
    parts = [
        "<!-- Written by `python -m docs.reference`. Change the code, not this page. -->",
        "# Reference",
        "This page lists the [commands](#commands), the [settings](#settings), the "
        "[columns](#columns) and the [definitions](#definitions) that they rest on.",
        *commands(),
        *setting_lines(),
        *columns(),
        "## Definitions",
        _list(DEFINITIONS.values()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def commands():
    """An option is described under the first command that has it."""
    leaves = dict(_leaves(typer.main.get_command(app)))
    leaves["demo"] = leaves.pop("demo")  # last, so that no other command refers to it
    shared = [line for name, line in _options(leaves["index"]).items() if name in _shared_flags()]
    homes = dict.fromkeys(shared, "a command on a slide")
    yield "## Commands"
    yield "Every command on a slide, from `tissue` to `index`, takes these options:"
    yield _list(shared)
    for name, command in leaves.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        own, others = [], {}
        for flag, line in _options(command).items():
            if homes.setdefault(line, f"`{name}`") == f"`{name}`":
                own.append(line)
            elif line not in shared or not set(shared) <= set(_options(command).values()):
                others.setdefault(homes[line], []).append(f"`{flag}`")
        yield f"### {' '.join([name, *(it.metavar or it.name.upper() for it in arguments)])}"
        yield " ".join(command.help.split())
        yield _list(own + [f"As for {home}: {', '.join(it)}." for home, it in others.items()])


def setting_lines():
    described = attribute_docstrings(settings)
    yield "## Settings"
    yield "[The server's page](server.md#settings) says where to set them."
    yield _list(
        f"`{name}`{_default(settings.Settings.model_fields[name].default)}: {text}"
        for name, text in described.items()
    )


def columns():
    yield "## Columns"
    yield (
        "These are the figures of [`measure`](measure.md). Shares run from 0 to 1. CLASS is a "
        "class of tissue, and CELL is `epithelial`, `lymphocyte` or `stromal`. T is `tumor` or "
        "`epithelium`, INTRA is `intratumoral` or `intraepithelial`, and BAND is a part of the "
        "margin, such as `inside_0_100um`. A figure marked † has an interval, in `NAME_low` and "
        "`NAME_high`."
    )
    figures = {True: [], False: []}
    for pattern, entry in column_patterns().items():
        name = re.sub(r"\(.*\[xy\]\)", "x_px`, `hotspot_y", pattern.replace("SCORED", ""))
        text = entry.definition.format(**_PLACEHOLDERS)
        is_stain = "grade" in entry.terms or "stained" in name
        figures[is_stain].append(f"`{name}`{' †' * entry.main}: {text}")
    yield _list(figures[False])
    yield (
        "An [immunostain](immunostains.md) has these. GRADE is `positive`, `negative`, `weak`, "
        "`moderate` or `strong`. The counts and scores are of all cells, and with `tumor_` before "
        "them of tumour cells."
    )
    yield _list(figures[True])
    stated = tomllib.loads(Path(dictionary.__file__).with_suffix(".toml").read_text("utf-8"))
    for file, entries in stated.items():
        yield "A run's tables also have:" if file == "all" else f"In `{file}`:"
        names = {}
        for name, (_, _, definition) in entries.items():
            names.setdefault(definition, []).append(f"`{name}`")
        yield _list(f"{', '.join(each)}: {definition}" for definition, each in names.items())


def attribute_docstrings(module):
    """The text under each attribute of the module's classes, which Python itself does not keep."""
    classes = [it for it in ast.parse(inspect.getsource(module)).body if type(it) is ast.ClassDef]
    return {
        ast.unparse(getattr(first, "target", None) or first.targets[0]): second.value.value
        for each in classes
        for first, second in pairwise(each.body)
        if isinstance(first, ast.Assign | ast.AnnAssign) and isinstance(second, ast.Expr)
    }


def _leaves(group, path=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{path}{name} ")
        else:
            yield path + name, command


def _shared_flags():
    return {f"--{name.replace('_', '-')}" for name in inspect.signature(Where).parameters}


def _options(command):
    """The line of each option, by its flag."""
    hints, lines = get_type_hints(command.callback), {}
    for one in command.params:
        if one.param_type_name == "option":
            flag = "-o" if "-o" in one.opts else one.opts[0]
            value = "" if one.is_flag else f" {one.metavar or _value(hints[one.name])}"
            default = "" if one.is_flag else _default(one.default)
            default = " (required)" if one.required else default
            lines[flag] = f"`{flag}{value}`{default}: {one.help}"
    return lines


def _value(kind):
    if isinstance(kind, EnumType):
        return "|".join(member.value for member in kind)
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    return _VALUES.get(kind) or _value(get_args(kind)[0])


def _default(value):
    """A default folder depends on the computer, so it is not shown."""
    if value is None or value == "" or (isinstance(value, Path) and value.is_absolute()):
        return ""
    return f" (default {str(value).lower()})"


def _list(lines):
    return "\n".join(f"- {line}" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

"""Reads the model-written cases whose answers were recorded from TensorFlow 2.22."""

import json

from google.protobuf import text_format
from support import DATA

from tfkit._spec.protos import message_class
from tfkit.fulltype import FullType


def cases(file, kind):
    lines = (DATA / file).read_text().splitlines()
    return [case for case in map(json.loads, lines) if case["kind"] == kind]


def message(name, text):
    return text_format.Parse(text, message_class(name)())


def full_type(text):
    return FullType.from_proto(message("FullTypeDef", text))


def proto_text(t):
    """The exact proto, which tells apart types that are equal."""
    return text_format.MessageToString(t._fill(message_class("FullTypeDef")()), as_one_line=True)


def case_id(case):
    return case["id"]

"""How an op draws itself."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from tfkit._arrays import dtypes
from tfkit._display import Card, Code, Entry, Fields, Part, Section, Text
from tfkit._ops.bodies import NativeBody
from tfkit._ops.definition import Definition
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.protos import message_class

_SUPPORT = {
    "xla": "runs on a CPU only under jit_compile",
    "gpu": "has only GPU kernels",
    "none": "has no CPU or GPU kernel",
}


def op_card(spec: OpSpec, definition: Definition | None, signature: inspect.Signature) -> Card:
    outputs = ", ".join(arg.name for arg in spec.outputs) or "None"
    described = spec._describe()
    folded = [part for part in described.parts if isinstance(part, Section)]
    parts: list[Part] = [Text(spec.summary)] if spec.summary else []
    parts.append(Code(f"{spec.name}{signature} -> {outputs}"))
    parts += [part for part in described.parts if not isinstance(part, Section)]
    facts = _tensorflow_facts(spec) if definition is None or definition.implements else []
    subtitle = "TensorFlow's op"
    if definition is not None:
        facts += _definition_facts(definition)
        if (native := definition.body("native")) and not native.is_derived:
            source = Code(inspect.cleandoc(f"\n{native.kernel.source}"))
            folded.append(Section("Native source", [source], folded=True))
        if definition.implements and not definition.kernels:
            subtitle += ", with your decomposition"
        elif definition.implements:
            subtitle += ", with a bundled kernel" if definition.is_bundled else ", with your kernel"
        else:
            subtitle = "bundled op" if definition.is_bundled else "your op"
    return Card(described.title, [*parts, *[Fields(facts)] * bool(facts), *folded], subtitle)


def native_dtypes(spec: OpSpec, native: NativeBody | None) -> dict[str, Sequence[str]]:
    """For each type attr, the dtypes that the native kernel takes."""
    instances = native.kernel._instances if native else []
    taken = {a.name: {each.get(a.name) for each in instances} for a in spec.attrs}
    listed = {name: [d for d in dtypes.ALL if d in found] for name, found in taken.items()}
    return {name: found for name, found in listed.items() if found}


def _tensorflow_facts(spec: OpSpec) -> list[tuple[str, Entry]]:
    if problem := _SUPPORT.get(catalogue.support(spec.name) or ""):
        return [("in TensorFlow", Text(problem, "warn"))]
    facts: list[tuple[str, Entry]] = [
        (f"CPU kernels for {name}", ", ".join(taken))
        for name, taken in catalogue.kernel_dtypes(spec.name).items()
        if taken
    ]
    if reason := message_class("OpDef").FromString(spec._other_fields).deprecation.explanation:
        facts.append(("removed", Text(reason, "warn")))
    return facts


def _definition_facts(definition: Definition) -> list[tuple[str, Entry]]:
    kernels = [body.kind for body in definition.bodies]
    facts: list[tuple[str, Entry]] = [("kernels", ", ".join(kernels))]
    taken = native_dtypes(definition.spec, definition.body("native"))
    facts += [(f"native for {k}", ", ".join(v)) for k, v in taken.items()]
    if definition.rule:
        facts.append(("shapes", definition.rule.text))
    if not definition.implements:
        derived = "from the decomposition" if definition.body("decomposition") else "none"
        facts.append(("gradient", "yes" if definition.gradient else derived))
    return facts

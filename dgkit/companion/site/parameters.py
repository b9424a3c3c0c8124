"""A Sphinx extension that completes the Parameters section of each API entry.

A parameter is described once in the source, and an entry gets that text in three cases:

- A class does not list the parameter, and a base class does.
- The description starts with "As in" and a cross-reference, which the text replaces.
- The description of ``**keywords`` has a cross-reference, whose optional parameters are added.
"""

import inspect
import re
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sphinx.application import Sphinx

_SECTION_PATTERN = re.compile(r"^Parameters\n-+\n(.*?)(?=\n+\w[\w ]*\n-+$|\Z)", re.M | re.S)
_ENTRY_PATTERN = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n(?: .*)?$)*)", re.M)
_REFERENCE = r":(?:class|func|meth):`~?([\w.]+)`"


def collect_parameters(owner: Any) -> dict[str, tuple[str, str]]:
    """Return the (type, description) of each parameter of ``owner``, its own ones first.

    A key is one name, or the comma-separated names that share a description.
    """
    signature, parameters = inspect.signature(owner).parameters, _parse_parameters(owner)
    for base in getattr(owner, "__mro__", [])[1:]:
        missing_names = signature.keys() - ", ".join(parameters).split(", ")
        parameters |= {
            k: v for k, v in _parse_parameters(base).items() if k in missing_names
        }
    for names, (type_text, description) in list(parameters.items()):
        if names.startswith("**") and (reference := re.search(_REFERENCE, description)):
            target = _resolve_reference(reference[1], owner)
            target_signature = inspect.signature(target).parameters
            for key, entry in collect_parameters(target).items():
                parameter = target_signature.get(name := key.split(",")[0].lstrip("*"))
                is_required = parameter and parameter.default is parameter.empty
                if name not in signature and not is_required:
                    parameters[key] = entry
        elif names in signature and not re.search("default|optional", type_text):
            default_text = repr(default := signature[names].default).replace("'", '"')
            if default is not inspect.Parameter.empty:
                parameters[names] = f"{type_text}, default={default_text}", description
    return parameters


def _parse_parameters(owner: Any) -> dict[str, tuple[str, str]]:
    """Return the entries of the docstring of ``owner``, with each "As in" replaced."""
    section, parameters = _SECTION_PATTERN.search(inspect.cleandoc(owner.__doc__ or "")), {}
    for names, type_text, body in _ENTRY_PATTERN.findall(section[1] if section else ""):
        description = " ".join(body.split())
        if reference := re.match(rf"As in {_REFERENCE}\.", description):
            target_parameters = _parse_parameters(_resolve_reference(reference[1], owner))
            for name in names.split(", "):
                target_type, target_description = target_parameters[name]
                suffix = description[reference.end() :]
                parameters[name] = type_text or target_type, target_description + suffix
        else:
            parameters[names] = type_text, description
    return parameters


def _resolve_reference(name: str, owner: Any) -> Any:
    """Return the object ``name``, which is absolute or relative to the module of ``owner``."""
    return resolve_name(name if name.startswith("dgkit.") else f"{owner.__module__}:{name}")


def _complete_docstring(
    app: "Sphinx", object_type: str, name: str, owner: Any, options: Any, lines: list[str]
) -> None:
    if object_type not in ("class", "function", "method"):
        return
    if not (parameters := collect_parameters(owner)):
        return
    # After an equals sign, smart quotes would render an opening quote as a closing one.
    section = "Parameters\n----------" + "".join(
        f"\n{names} : {type_text.replace('default=', 'default: ')}\n    {description}"
        for names, (type_text, description) in parameters.items()
    )
    text = "\n".join(lines)
    if match := _SECTION_PATTERN.search(text):
        start, end = match.span()
    else:
        first_heading = re.search(r"\n\n\w[\w ]*\n-+$|\Z", text, re.M)
        start = end = first_heading.start() if first_heading else len(text)
    lines[:] = f"{text[:start]}\n\n{section}\n\n{text[end:]}".split("\n")


def setup(app: "Sphinx") -> None:
    """Complete each docstring before Napoleon converts it."""
    app.setup_extension("sphinx.ext.napoleon")
    # Otherwise Napoleon repeats a shared description under each of its names.
    app.config.napoleon_use_param = False
    app.connect("autodoc-process-docstring", _complete_docstring, priority=400)

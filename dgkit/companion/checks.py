"""Run an exercise's check: for a student, or to verify that it fails when unsolved."""

import base64
import contextlib
import io
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from dgkit.errors import ChapterError


def encode_check_cell(source: str) -> str:
    """Return code that runs the check ``source`` without revealing the answer in it."""
    encoded = base64.b64encode(source.encode()).decode()
    return (
        "# Run this cell to check your answer.\n"
        "# The check is in Base64, so that it does not give the answer away.\n"
        "from dgkit.companion.checks import check\n\n"
        f'check("{encoded}", globals(), raise_error=False)'
    )


def check(encoded: str, namespace: dict[str, Any], raise_error: bool = True) -> None:
    """Print that the exercise is solved, or raise ``AssertionError`` with the check's hint.

    Without ``raise_error``, print the hint to standard error, so that the notebook continues.
    Exported student notebooks call this, so its name and arguments must stay compatible.
    """
    try:
        _execute_check(base64.b64decode(encoded).decode(), namespace)
    except AssertionError as error:
        hint = str(error) or "Your answer is not what the check expects."
    except Exception as error:
        hint = (
            f"The check stopped at {type(error).__name__}: {error}. Have you run the cells "
            "above, and has your answer the type and shape asked for?"
        )
    else:
        print("Correct.")
        return
    if raise_error:
        raise AssertionError(f"Not solved yet. {hint}")
    print(f"Not solved yet. {hint}", file=sys.stderr)


def expect_failure(source: str, namespace: dict[str, Any]) -> None:
    """Raise ``ChapterError`` unless the check fails one of its assertions."""
    try:
        with _preserve_random_state(namespace), contextlib.redirect_stdout(io.StringIO()):
            _execute_check(source, namespace)
    except AssertionError:
        return
    except Exception as error:
        raise ChapterError(
            f"On the starter code, the check must fail an assertion, not raise {error!r}."
        ) from error
    raise ChapterError("The check passes before the exercise is solved.")


def _execute_check(source: str, namespace: dict[str, Any]) -> None:
    """Execute ``source`` in a copy of ``namespace``, so that it rebinds no notebook variable."""
    exec(compile(source, "<check>", "exec"), dict(namespace))


@contextlib.contextmanager
def _preserve_random_state(namespace: dict[str, Any]) -> Iterator[None]:
    """Restore the global random generators, and those in ``namespace``, on exit."""
    bit_generators = [
        v.bit_generator for v in namespace.values() if isinstance(v, np.random.Generator)
    ]
    states = [bit_generator.state for bit_generator in bit_generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=[]) if torch else contextlib.nullcontext():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for bit_generator, state in zip(bit_generators, states, strict=True):
            bit_generator.state = state

"""Python runs this file as it starts, as the search has put its folder first on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys
from contextlib import suppress

_HERE = os.path.dirname(__file__)
_PACKAGE = "caboil_tap"


def _start_the_tap() -> None:
    source = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, source)
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.patching").install()


def _run_the_hidden_file() -> None:
    """The environment may have a sitecustomize of its own."""
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.path[:] = [folder for folder in sys.path if folder != _HERE]
with suppress(Exception):  # Under an older Python, the program runs untapped.
    _start_the_tap()
_run_the_hidden_file()

"""Set-up work of the libraries that gives the same answer every time is done once a process.

A user pays it once, and the tests would pay it hundreds of times. New interpreters run without.
"""

import functools

from alembic.util import pyfiles
from hydra._internal.hydra import Hydra
from lightning.fabric.utilities import registry
from sqlalchemy import Engine, event
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

# Optuna runs all its migration scripts whenever it opens a database, to learn the newest's name.
pyfiles.load_module_py = functools.cache(pyfiles.load_module_py)
# Each Trainer reads the metadata of every installed package.
registry.entry_points = functools.cache(registry.entry_points)
# Hydra composes the config a second time to read hydra.mode, which ours leaves unset.
Hydra.get_mode = lambda self, config_name, overrides: None

# SQLAlchemy compiles each statement anew for each engine, whose dialect is part of the cache's key.
SQLiteDialect.__eq__ = lambda self, other: type(self) is type(other)
SQLiteDialect.__hash__ = lambda self: hash(type(self))
_COMPILED = {}


@event.listens_for(Engine, "engine_connect")
def _share_compiled_statements(connection):
    if isinstance(connection.dialect, SQLiteDialect):
        connection.execution_options(compiled_cache=_COMPILED)

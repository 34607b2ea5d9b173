"""The rows of the table, in order. Each is a module with `measure(setting: Setting) -> Row`."""

from collections.abc import Callable

from bench.rows import accounts, contention, cost, functions, growth, overhead, source, triggers
from bench.setting import Setting
from bench.table import Row

ROWS: dict[str, Callable[[Setting], Row]] = {
    "accounts": accounts.measure,
    "overhead": overhead.measure,
    "growth": growth.measure,
    "source": source.measure,
    "triggers": triggers.measure,
    "functions": functions.measure,
    "cost": cost.measure,
    "contention": contention.measure,
}

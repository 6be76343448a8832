"""Queries over Arrow tables, in a DuckDB that can reach no file and no network."""

from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

_OFF = "autoinstall_known_extensions", "autoload_known_extensions"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"temp_directory": "", **dict.fromkeys(_OFF, False)})
    return database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")


def query(sql: str, rows: pa.Table, **parameters: Any) -> pa.Table:
    """Run a query on the table `rows`. Whatever a user wrote must come as a `$parameter`."""
    with _database().cursor() as cursor:
        return cursor.register("rows", rows).sql(sql, params=parameters).to_arrow_table()


def mapped(expression: str, values: pa.Array, **parameters: Any) -> pa.Array:
    """Compute an expression of `x` for each of the values."""
    table = query(f"SELECT {expression} FROM rows", pa.table({"x": values}), **parameters)
    return table[0].combine_chunks()


def hashed(columns: list[pa.Array]) -> pa.Array:
    """Hash each row to 31 bits, whatever the order of the columns."""
    plain = {f"c{n}": x.cast("f4") if x.type == pa.float16() else x for n, x in enumerate(columns)}
    total = " + ".join(f"(hash({name}) >> 33)" for name in plain)
    return query(f"SELECT (({total}) % 2147483648)::INT FROM rows", pa.table(plain))[
        0
    ].combine_chunks()

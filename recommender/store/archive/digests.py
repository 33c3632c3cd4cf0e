"""Digests an archive file's values.

Parquet's checksums cover the data of each page, but neither its header nor the footer, where one flipped bit can turn
a column into other values that look right. So what was decoded is compared with a digest of what was written.
"""

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64


def of_columns(table: pa.Table) -> dict[str, str]:
    """Return each column's digest. Equal values have equal digests, however Arrow has laid them out."""
    return {name: _digest(table[name].combine_chunks()) for name in table.column_names}


def _digest(values: pa.Array) -> str:
    digest = xxh3_64(f"{values.type} {len(values)} {values.null_count}".encode())
    if values.null_count:
        digest.update(values.is_null().to_numpy(zero_copy_only=False))
        values = values.drop_null()
    if pa.types.is_string(values.type) or pa.types.is_binary(values.type):
        digest.update(pc.binary_length(values).to_numpy())
        listed = pa.ListArray.from_arrays([0, len(values)], values)
        digest.update(pc.binary_join(listed, pa.scalar("", values.type))[0].as_buffer())
    else:
        digest.update(values.to_numpy().view("u1"))
    return digest.hexdigest()

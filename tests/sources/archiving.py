"""Archives and columnar files as bytes. Members are a dict, or a list of pairs where a name comes twice."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq


def _pairs(members):
    for name, content in members.items() if isinstance(members, dict) else members:
        yield name, content.encode() if isinstance(content, str) else content


def tar_of(members, compression="", **options):
    """A member whose content is a TarInfo's type and a name, such as (SYMTYPE, "a.txt"), is a link or a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}", **options) as archive:
        for name, content in _pairs(members):
            header = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (header.type, header.linkname), content = content, b""
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _pairs(members):
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()


def parquet_of(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, row_group_size=7)
    return buffer.getvalue()


def arrow_of(form=pa.ipc.new_stream, compression=None, **columns):
    buffer, table = io.BytesIO(), pa.table(columns)
    with form(buffer, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=7)
    return buffer.getvalue()

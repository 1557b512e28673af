"""`encode_arrow`: a column of texts or chats, or a table of records, to a table of ids."""

try:
    import pyarrow  # noqa: F401
except ImportError as error:
    raise ImportError('this needs pyarrow, which comes with `pip install "tokpool[corpus]"`') from error

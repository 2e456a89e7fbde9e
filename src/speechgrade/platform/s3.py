"""S3, or a store like it, as a place for a table. Its address and keys come from the usual AWS settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from speechgrade.core.errors import SpeechgradeError, UsageError


@contextmanager
def uploaded(url: str, scratch: Path) -> Iterator[Path]:
    """Yield a path to write a file at, which becomes `url` only if the block ends well."""
    if not find_spec("s3fs"):
        raise UsageError("Writing to S3 needs speechgrade's `team` extra.")
    from botocore.exceptions import BotoCoreError
    from s3fs import S3FileSystem

    try:
        # A wrong bucket or key should not wait for the work to end.
        (store := S3FileSystem()).call_s3("head_bucket", Bucket=urlsplit(url).netloc)
    except (BotoCoreError, OSError) as error:
        raise SpeechgradeError(f"The bucket of {url} cannot be reached: {error}") from None
    with TemporaryDirectory(dir=scratch) as folder:
        yield Path(folder, "table")
        try:
            store.put_file(str(Path(folder, "table")), url)
        except (BotoCoreError, OSError) as error:
            raise SpeechgradeError(f"{url} cannot be written: {error}. Finished work is kept; run again.") from None

"""The file itself: a zip archive with a manifest first, written whole or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from pdconformal.errors import ConformalError

FORMAT = 2
MANIFEST = "pdconformal.json"
CACHE = "cache.pickle"  # the one member that a reader can do without

Members = dict[str, bytes]
_NAME_STARTS = 30  # the byte of a zip archive at which its first member's name begins
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, KeyError)


def write(path: Path, manifest: dict[str, Any], members: Members) -> None:
    """Write beside the file and then rename, so that a failure leaves an older file as it was."""
    manifest["digest"] = _digest(manifest, members)
    text = json.dumps(manifest, indent=1, allow_nan=False)
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(target.parent)!r} to save the fit in.")
    if path.exists():
        path.open("ab").close()  # a rename would replace even a write-protected file
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in {MANIFEST: text.encode(), **members}.items():
                    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)  # a private file stays private
        draft.replace(target)
    except OSError as error:
        if error.filename is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # not the draft's name
    finally:
        with suppress(OSError):
            draft.unlink()


def _digest(manifest: dict[str, Any], members: Members) -> str:
    """A hash of all but the cache. A zip's own checksums are made anew by whatever edits it."""
    entries = {key: value for key, value in manifest.items() if key != "digest"}
    digest = hashlib.sha256(json.dumps(entries, sort_keys=True).encode())
    for name in manifest["members"]:
        digest.update(members[name])
    return digest.hexdigest()


def read(path: Path) -> tuple[dict[str, Any], Members]:
    """The manifest and the members, each checked against its checksum."""
    with path.open("rb") as file:
        head = file.read(_NAME_STARTS + len(MANIFEST))
        try:
            archive = zipfile.ZipFile(file)
            manifest = json.loads(archive.read(MANIFEST))
            _check_format(path, manifest["format"])
            members = {name: archive.read(name) for name in manifest["members"]}
        except ConformalError:
            raise
        except (*_DAMAGE, TypeError) as error:
            raise _unreadable(path, head) from error
        digest = _digest(manifest, members)
        if manifest.get("digest", digest) != digest:  # 0.2.0 wrote none
            raise damaged(path)
        try:
            return manifest, members | {CACHE: archive.read(CACHE)}
        except _DAMAGE:
            return manifest, members


def _check_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise ConformalError(
            f"{path.name!r} has format {number}, from a newer version of pdconformal. This version "
            f"reads up to format {FORMAT}. Upgrade with: pip install --upgrade pdconformal"
        )


def damaged(path: Path) -> ConformalError:
    return ConformalError(
        f"{path.name!r} is truncated or damaged ({path.stat().st_size:,} bytes), or was edited, so "
        "the fit cannot be loaded. Copy the file again, or save the fit again."
    )


def _unreadable(path: Path, head: bytes) -> ConformalError:
    start, name = head[:4], head[_NAME_STARTS:]
    if b"PK\x03\x04".startswith(start) and MANIFEST.encode().startswith(name):
        return damaged(path)
    advice = "pc.load opens only what fit.save wrote."
    if head.startswith(b"\x80"):
        advice += " This looks like a pickle: open it with pickle, in the version that made it."
    return ConformalError(f"{path.name!r} is not a saved pdconformal fit. {advice}")

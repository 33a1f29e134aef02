"""A saved file as its members, to be edited and packed again."""

import io
import json
import zipfile

import fuzzing
import numpy as np

MANIFEST = "manifest.json"


def members_of(path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as container:
        return {member: container.read(member) for member in container.namelist()}


def write_members(path, members: dict[str, bytes], compression=zipfile.ZIP_STORED) -> None:
    with zipfile.ZipFile(path, "w", compression) as container:
        for member, content in members.items():
            container.writestr(member, content)


def with_edit(members: dict[str, bytes], member: str, place, new) -> dict[str, bytes]:
    if member == MANIFEST:
        manifest = fuzzing.edited(json.loads(members[MANIFEST]), place, new)
        return members | {MANIFEST: json.dumps(manifest).encode()}
    np.save(content := io.BytesIO(), new)
    return members | {member: content.getvalue()}

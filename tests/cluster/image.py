"""image.py BUSYBOX NAME [PROGRAM...]: prints an OCI archive of busybox, the programs and their shared libraries."""

import hashlib
import io
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

OCI = "application/vnd.oci.image."
# The shipped images have one too.
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# Every pod's sandbox runs this too.
PAUSE = ["sh", "-c", 'trap "exit 0" TERM INT; while :; do sleep 86400 & wait; done']


def add(archive: tarfile.TarFile, path: str, data: bytes) -> None:
    entry = tarfile.TarInfo(path)
    entry.size, entry.mode = len(data), 0o755
    archive.addfile(entry, io.BytesIO(data))


def layer(busybox: str, programs: list[str]) -> bytes:
    files = {"bin/busybox": busybox, CA_BUNDLE[1:]: CA_BUNDLE}
    for program in programs:
        files[f"usr/local/bin/{Path(program).name}"] = program
        needs = subprocess.check_output(["ldd", program], text=True)
        files |= {f"usr/lib/{Path(name).name}": path for name, path in re.findall(r"(\S+) => (/\S+)", needs)}
        files |= {loader[1:]: loader for loader in re.findall(r"^\s*(/\S+)", needs, re.MULTILINE)}
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path, source in files.items():
            add(archive, path, Path(source).read_bytes())
        for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    return data.getvalue()


def write_image(archive: tarfile.TarFile, name: str, files: bytes) -> None:
    def blob(kind: str, content: bytes | dict[str, object]) -> dict[str, object]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        add(archive, f"blobs/sha256/{digest}", data)
        return {"mediaType": OCI + kind, "digest": f"sha256:{digest}", "size": len(data)}

    only_layer = blob("layer.v1.tar", files)
    config: dict[str, object] = {
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "os": "linux",
        "config": {"Cmd": PAUSE, "Env": ["PATH=/usr/local/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [only_layer["digest"]]},
    }
    parts = {"config": blob("config.v1+json", config), "layers": [only_layer]}
    manifest = blob("manifest.v1+json", {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json", **parts})
    manifest["annotations"] = {"io.containerd.image.name": name}
    add(archive, "index.json", json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode())
    add(archive, "oci-layout", b'{"imageLayoutVersion":"1.0.0"}')


if __name__ == "__main__":
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as output:
        write_image(output, sys.argv[2], layer(sys.argv[1], sys.argv[3:]))

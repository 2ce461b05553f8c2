from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.minio import Minio, run_minio
from rig.site import Node, Site
from rig.stores import Bucket, Directory, Store, gcs_bucket, s3_bucket


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    with run_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def store(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Store]:
    """A directory, unless the test is marked with `on`."""
    kind, _, variant = getattr(request, "param", "directory").partition("-")
    can_lock = variant != "unlockable"
    if kind == "directory":
        yield Directory(tmp_path / "archive")
    else:
        with s3_bucket(request.getfixturevalue("minio"), can_lock) if kind == "s3" else gcs_bucket(can_lock) as bucket:
            yield bucket


@pytest.fixture
def bucket(store: Store) -> Bucket:
    assert isinstance(store, Bucket)
    return store


@pytest.fixture
def site(tmp_path: Path, store: Store) -> Iterator[Site]:
    with Site(tmp_path, store) as site:
        yield site
    site.assert_no_content()


@pytest.fixture
def node(site: Site) -> Node:
    return Node(site)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if mark := metafunc.definition.get_closest_marker("on"):
        metafunc.parametrize("store", mark.args, indirect=True)

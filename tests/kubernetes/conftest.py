import pytest

from support import cluster, images


@pytest.fixture
def namespace(project, tmp_path):
    """Sends the project's lanes to the cluster, and fails if a run leaves anything there."""
    if not (cluster.KUBECONFIG and cluster.REPOSITORY):
        pytest.skip("DOCKERLANES_TEST_KUBECONFIG and DOCKERLANES_TEST_REPOSITORY name no cluster")
    made = cluster.Namespace(tmp_path)
    project.env |= made.env
    yield made
    project.close(used_docker=False)
    left = made.left()
    made.remove()
    assert not left


@pytest.fixture
def image(namespace):
    return cluster.published(images.busybox())


@pytest.fixture(params=["docker", pytest.param("kubernetes", marks=pytest.mark.kubernetes)])
def reference(request):
    """Runs the test with each runner. It turns a local image into one that the runner can get."""
    if request.param == "docker":
        return lambda image: image
    request.getfixturevalue("namespace")
    return cluster.published

"""A snapshot gives a service the same files on Docker and in a pod."""

import pytest

from support import images
from support.project import docker

pytestmark = pytest.mark.docker

# Changes its files on its first start, and on every start serves a listing of them.
SERVICE = r"""
if [ ! -e /data/$LONG ]; then
  rm -r /data/shipped /home/app/old /home/app/becomes-a-file
  mkdir -p /data/$LONG /home/app/locked
  echo row > /data/$LONG/é; ln /data/$LONG/é /data/hard; ln -s $LONG/é /data/soft; mkfifo /data/pipe
  echo edited > /home/app/edited; echo new > /home/app/locked/file; echo > /home/app/becomes-a-file
  chmod 4750 /home/app/locked/file; chmod 500 /home/app/locked; chmod 710 /data /home/app
  [ $(id -u) != 0 ] || chown -h 3000000:7 /data /data/soft /data/hard /home/app
  echo lost > /scratch/note
  FIRST=1
fi
cd /
find data home/app | sort | xargs stat -c '%A %u:%g %N' > /tmp/listing
stat -c %h data/hard >> /tmp/listing; cat data/soft home/app/edited workspace/seed >> /tmp/listing
hostname >> /tmp/listing
[ -z "$FIRST" ] || cp /tmp/listing /tmp/first
ls /scratch > /tmp/scratch
trap exit TERM
httpd -p 8080 -h /tmp; sleep 600 & wait
"""


@pytest.fixture
def filled_image(project, busybox):
    """An image with files beneath its volume."""
    fill = "mkdir -p /data/shipped/in && cd /home/app && mkdir -p old/in becomes-a-file && touch edited"
    container = docker("run", "-d", busybox, "sh", "-c", f"{fill} && chown -R app:app /data .")
    docker("wait", container)
    tag = f"dockerlanes-test/filled:{container[:12]}"
    docker("commit", "--change=VOLUME /data", container, tag)
    docker("rm", container)
    yield tag
    docker("rmi", tag)


def test_a_service_finds_its_files_as_it_left_them(project, reference, filled_image):
    project.write("seed", "copied\n")
    image = reference(filled_image)
    lanes = [
        f"""
        [lanes.as-{user}]
        image = "{reference(images.busybox())}"
        snapshot = true
        tmpfs = "/quick:size=3m"
        run = '''
        for name in first listing scratch; do wget -qO /quick/$name web:8080/$name; done
        diff /quick/first /quick/listing; test ! -s /quick/scratch; df -m /quick | grep -q ' 3 '; cat /quick/listing
        '''
        [lanes.as-{user}.services.web]
        image = "{image}"
        user = "{user}:{user}"
        copy = "seed"
        tmpfs = "/scratch:mode=1777"
        env.LONG = "{"n" * 120}"
        ready.port = 8080
        command = ["sh", "-c", '''{SERVICE}''']
        """
        for user in (0, 1000)
    ]
    project.registry("\n".join(line.strip() for line in "".join(lanes).splitlines()))
    project.run("all")
    for user, owner in ((0, "3000000:7"), (1000, "1000:1000")):
        listing = project.log(f"as-{user}")
        assert f"drwx--x--- {owner} data\n" in listing
        assert f"-rwsr-x--- {user}:{user} home/app/locked/file\n" in listing
        assert "\n2\nrow\nedited\ncopied\n" in listing
        assert "shipped" not in listing
        assert "old" not in listing

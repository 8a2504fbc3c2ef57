"""Which edits build the image that `init` declares for a project's own Dockerfile."""

import json
import tomllib

import pytest

from dockerlanes.onboarding.init import STARTER_PATH, write_starter

PYTHON = {
    "tests/test_a.py": "",
    "shop/__init__.py": "",
    "pyproject.toml": "[build-system]",
    "tools/gen.py": "",
    "config/app.ini": "",
    "libs/core/pyproject.toml": "",
    "libs/core/core/__init__.py": "",
}
GO = {"go.mod": "module shop", "a_test.go": ""}
MEMBER = {"uv.lock": 'source = { editable = "libs/core" }'}
BUILDER = "RUN {}\nFROM python\nCOPY --from=0 {} /opt/taken"


def node(scripts=None, **keys):
    package = {"scripts": {"test": "node --test", **(scripts or {})}, **keys}
    return {"package.json": json.dumps(package), "a.test.js": ""}


@pytest.fixture
def image(project):
    """Return the image for a Dockerfile that copies the project to /app, and then has these lines."""

    def run(lines, files):
        base = "node" if "package.json" in files else "golang" if "go.mod" in files else "python"
        dockerfile = f"FROM {base}\nWORKDIR /app\nCOPY . .\n{lines}\n"
        for name, text in ((PYTHON if base == "python" else {}) | files | {"Dockerfile": dockerfile}).items():
            project.write(name, text)
        images = tomllib.loads(write_starter(project.root).files[STARTER_PATH])["images"]
        return next(table for name, table in images.items() if name.endswith("-base"))

    return run


@pytest.mark.parametrize(
    ("lines", "files"),
    [
        ("RUN python3 tools/gen.py > /etc/gen.txt", {}),
        ('RUN ["python3", "-m", "tools.gen"]', {}),
        ("RUN apt-get update&&make install", {}),
        ("RUN python3 -m install", {"install.py": ""}),
        ("RUN bin/pip install x", {"bin/pip": ""}),
        ('RUN echo "$(python3 tools/gen.py)" > /etc/gen.txt', {}),
        ("RUN cat tools/gen.py | python3", {}),
        ("RUN <<END\nmake\nEND", {}),
        ("RUN echo it's", {}),
        ("RUN cp -r . /opt/copy", {}),
        ("RUN cp -r $UNKNOWN /opt/copy", {}),
        ("COPY config .\nRUN make", {}),
        (BUILDER.format("make", "/out"), {}),
        ("FROM python\nRUN --mount=target=/src make -C /src", {}),
        ("FROM python\nRUN --mount=from=0,source=/app,target=/src make -C /src", {}),
        ("RUN pip install ./libs/core", {}),
        ("RUN cd libs/core && pip install .", {}),
        ("RUN pip install -r a.txt", {"a.txt": "-r b.txt", "b.txt": "core @ file:///app/libs/core"}),
        ("RUN pip install --target /deps .", {}),
        ("RUN pip install .", {"setup.py": "setup(scripts=['tools/gen.py'])"}),
        ("RUN pip install .", {"setup.py": "setup(package_dir={'': 'tools'})"}),
        ("RUN pip install .", {"pyproject.toml": "[tool.setuptools]\npackages = ['tools']"}),
        ("RUN pip install -e .", {"setup.py": "setup(cmdclass=COMMANDS)"}),
        ("RUN poetry install", {"pyproject.toml": "[tool.poetry.dependencies]\ncore = {path = 'libs/core'}"}),
        ("RUN uv sync --project libs/core", {}),
        ("RUN npm ci && npm run build", node()),
        ("RUN npm ci", node({"postinstall": "node gen.js"})),
        ("RUN npm ci", node(dependencies={"core": "file:libs/core"})),
        ("RUN yarn", node(workspaces=["libs/*"])),
        ("RUN npm install -g .", node()),
        ("RUN npm install -g ./cli", node() | {"cli/package.json": "{}"}),
        ("RUN go generate ./...", GO),
    ],
)
def test_a_step_that_may_read_any_source_leaves_the_decision_to_docker(image, lines, files):
    assert image(lines, files) == {"context": "."}


@pytest.mark.parametrize(
    ("lines", "files", "expected"),
    [
        ("RUN set -e; X=1 apt-get install -y tools 2>&1 && rm -rf /var/lib/apt/lists/*", {}, ""),
        ("RUN useradd app && chown -R app /app", {}, ""),
        ("RUN python3 -m venv .venv && .venv/bin/pip3 install -e '.[test]'", {".venv/bin/pip3": ""}, ""),
        ("RUN --mount=type=cache,target=/root/.cache python3 -m pip install . x==$UNKNOWN", {}, ""),
        ("RUN pip install -r deps/a", {"deps/a": "-c b # ./libs/core", "deps/b": "x==1.2"}, "deps/a deps/b"),
        ("ENV PIP_FIND_LINKS=/app/wheels\nRUN pip install x", {"wheels/x.whl": ""}, "wheels"),
        ("COPY pyproject.toml .\nRUN uv sync && pip install 'x==4.*'", {}, ""),
        ("FROM python\nWORKDIR /app\nCOPY pyproject.toml .\nCOPY shop shop\nRUN pip install .", {}, ""),
        ("COPY package.json .\nRUN npm ci", node(), ""),
        ("RUN uv sync --frozen", MEMBER, "uv.lock libs/core/pyproject.toml"),
        ("RUN cp -r tools/* /opt && cd config && tee /etc/a < app.ini", {}, "tools config/app.ini"),
        (BUILDER.format("true", "/app/config") + "\nCOPY shop /shop", {}, "config"),
        ("RUN make\nFROM python\nRUN make\nCOPY . /app", {}, ""),
        ("COPY dist/made-later.whl optional* /tmp/", {}, "dist/made-later.whl"),
        ("RUN npm ci && npm i -g pnpm@9.1", node({"prepare": "husky"}) | {".npmrc": ""}, ".npmrc"),
        ("RUN npm ci --ignore-scripts", node({"postinstall": "node gen.js"}), ""),
        ("RUN go mod download && go install gotest.tools/gotestsum@latest", GO, ""),
    ],
)
def test_steps_that_are_understood_add_only_what_they_read(image, lines, files, expected):
    inputs = set(image(lines, files)["inputs"])
    assert inputs - {"pyproject.toml", "package.json", "go.mod"} == {"Dockerfile", *expected.split()}


def test_the_comment_names_the_step_and_the_way_to_fewer_builds(image, project):
    image("RUN make install", {})
    text = (project.root / STARTER_PATH).read_text().replace("\n#", "")
    assert "`RUN make install` may read any file" in text
    assert '`docker build -t "$IMAGE_TAG" .`, and `inputs`' in text
    project.load()

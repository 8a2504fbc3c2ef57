"""What `init` writes, on a real engine. The tutorial's test covers a Compose file with an application."""

from support import images


def test_an_edit_builds_nothing_and_no_test_sees_the_copy_that_the_image_installed(project):
    project.write(
        "Dockerfile",
        f"""
        FROM {images.python()}
        COPY . /app
        # What `pip install .` would leave. The image has no build backend.
        RUN cd /usr/local/lib/python3*/dist-packages && mkdir old shop && touch old/__init__.py \\
         && echo PRICE = 3 > shop/__init__.py && pip install pytest
        USER nobody
        """,
    )
    project.write(
        "compose.yaml",
        f"""
        services:
          db:
            image: {images.postgres()}
            environment: {{ POSTGRES_PASSWORD: "${{PASSWORD:-dev}}" }}
            ports: ["5433:5432"]
        """,
    )
    project.write("pyproject.toml", "[build-system]")
    project.write("src/shop/__init__.py", "PRICE = 3")
    project.write("src/old/__init__.py")
    project.write(
        "tests/test_shop.py",
        """
        import pathlib, psycopg, shop
        def test_database(): psycopg.connect("postgresql://postgres:dev@localhost:5433").close()
        def test_import(): assert shop.PRICE == 3
        def test_path(): assert pathlib.Path("/app/src/shop/__init__.py").read_text() == "PRICE = 3"
        def test_deleted(): import old
        """,
    )

    def outcomes(code):
        project.run("all", code=code)
        return [case["outcome"] for lane in project.lanes().values() for case in lane["cases"]]

    project.run("init")
    assert outcomes(0) == ["passed"] * 4
    project.write("src/shop/__init__.py", "PRICE = 4")
    (project.root / "src/old/__init__.py").unlink()
    (project.root / "src/old").rmdir()
    assert sorted(outcomes(1)) == ["failed", "failed", "failed", "passed"]
    assert next(each for each in project.summary()["phases"] if each["name"] == "image:pytest-base")["reused"]

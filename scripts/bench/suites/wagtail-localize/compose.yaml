services:
  db:
    image: ${SERVICE_IMAGE}
    environment: { POSTGRES_PASSWORD: test }
    healthcheck: { test: pg_isready -h 127.0.0.1, interval: 100ms, retries: 600 }
  tests:
    image: ${TESTS_IMAGE}
    depends_on:
      db: { condition: service_healthy }
    environment:
      PYTHONPATH: src
      DJANGO_SETTINGS_MODULE: tests.testapp.settings
      DATABASE_URL: postgres://postgres:test@db:5432/app
    volumes: [".:/workspace"]
    working_dir: /workspace

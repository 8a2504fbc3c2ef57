services:
  redis:
    image: ${SERVICE_IMAGE}
    healthcheck: { test: redis-cli ping, interval: 100ms, retries: 600 }
  tests:
    image: ${TESTS_IMAGE}
    depends_on:
      redis: { condition: service_healthy }
    environment:
      PYTEST_ADDOPTS: -k 'not test_execution_order'
    network_mode: service:redis
    volumes: [".:/workspace"]
    working_dir: /workspace

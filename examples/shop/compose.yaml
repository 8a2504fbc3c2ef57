services:
  app:
    build: .
    environment:
      DATABASE_URL: postgresql://postgres:test@db/postgres
    depends_on:
      migrate:
        condition: service_completed_successfully
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: test
    healthcheck:
      test: pg_isready -h 127.0.0.1
      interval: 1s
      retries: 60
  migrate:
    image: postgres:17
    command: psql -h db -U postgres -v ON_ERROR_STOP=1 -f /migrations/001_orders.sql
    environment:
      PGPASSWORD: test
    volumes:
      - ./migrations:/migrations
    depends_on:
      db:
        condition: service_healthy

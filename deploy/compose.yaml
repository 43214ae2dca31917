# Riffle before two PostgreSQL shards. Untested: this file has not been run.
#
#   export RIFFLE_SECRET=... DB_PASSWORD=...    # letters and digits
#   docker compose -f deploy/compose.yaml up --build
#   psql "postgresql://app:$RIFFLE_SECRET@localhost:5433/shop" \
#       -c 'SELECT * FROM orders ORDER BY created_at LIMIT 5 OFFSET 150000'
name: riffle

x-shard: &shard
  image: postgres:15
  volumes:
    - ./seed.sql:/docker-entrypoint-initdb.d/seed.sql:ro
  healthcheck:
    # Over TCP, which opens only once the seed has run.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
    interval: 2s
    retries: 60

x-shard-environment: &shard-environment
  POSTGRES_DB: shop
  POSTGRES_PASSWORD: ${DB_PASSWORD:?choose a password for the databases}
  SHARD_COUNT: 2

services:
  east:
    <<: *shard
    environment:
      <<: *shard-environment
      SHARD_NUMBER: 0

  west:
    <<: *shard
    environment:
      <<: *shard-environment
      SHARD_NUMBER: 1

  riffle:
    build: ..
    command: [serve, --config=/etc/riffle/riffle.properties, "--listen=0.0.0.0:8099", "--pg-listen=0.0.0.0:5433"]
    environment:
      DB_PASSWORD: ${DB_PASSWORD}
      RIFFLE_SECRET: ${RIFFLE_SECRET:?choose a secret for the user app}
    ports:
      - 127.0.0.1:8099:8099
      - 127.0.0.1:5433:5433
    volumes:
      - ./riffle.properties:/etc/riffle/riffle.properties:ro
      - results:/var/lib/riffle
    stop_grace_period: 40s
    depends_on:
      east: { condition: service_healthy }
      west: { condition: service_healthy }

volumes:
  results:

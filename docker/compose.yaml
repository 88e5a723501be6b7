# A Ray head and any number of workers:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f docker/compose.yaml up --build --scale worker=3
name: ipusim

x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  # Holds the object store and the exchange mailboxes. Docker's default is 64 MB.
  shm_size: 4gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it first, for example to the output of openssl rand -hex 32}

services:
  head:
    <<: *node
    # The head runs the jobs' drivers. Tile groups go to the workers.
    command: >-
      ray start --block --head --port=6379 --num-cpus=0 --object-store-memory=2000000000
      --dashboard-host=0.0.0.0 --dashboard-port=8265
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: [CMD, ray, health-check, --address=head:6379]
      interval: 10s
      timeout: 10s
      retries: 12

  worker:
    <<: *node
    command: >-
      ray start --block --address=head:6379 --num-cpus=${IPUSIM_WORKER_CPUS:-2} --object-store-memory=2000000000
    scale: 2
    restart: on-failure
    depends_on:
      head:
        condition: service_healthy

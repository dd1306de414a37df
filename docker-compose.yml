# Redis, the API and one GPU worker. docs/deployment.md explains the variables and how to run without a GPU.
name: ketserve

x-role: &role
  restart: unless-stopped
  init: true
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

x-redis-url: &redis-url redis://:${KETSERVE_REDIS_PASSWORD:?set it to letters and digits, as from openssl rand -hex 24}@redis:6379

services:
  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${KETSERVE_REDIS_PASSWORD:?}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --save
      - ""
      - --maxmemory
      - ${KETSERVE_REDIS_MEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${KETSERVE_REDIS_PASSWORD:?}
    volumes:
      - redis-data:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 5m

  api:
    <<: *role
    build: .
    command: [api]
    environment:
      KETSERVE_REDIS_URL: *redis-url
      KETSERVE_API_KEYS: ${KETSERVE_API_KEYS:?set it to a comma-separated list of secret keys}
      # These are passed on only if they are set.
      KETSERVE_LOG_FORMAT:
      KETSERVE_MAX_PENDING_JOBS:
      KETSERVE_MAX_STORED_BYTES:
      KETSERVE_MAX_QUREG_BYTES:
    volumes:
      - states:/data
    ports:
      - 127.0.0.1:${KETSERVE_PORT:-8000}:8000

  worker:
    <<: *role
    build:
      context: .
      args:
        EXTRAS: ${KETSERVE_CUDA_EXTRA:-cuda13}
    command: [worker]
    environment:
      KETSERVE_REDIS_URL: *redis-url
      KETSERVE_DEVICE: cuda
      KETSERVE_LOG_FORMAT:
      # Quregs belong to this id. The default has the host's name, which changes with each new container.
      KETSERVE_WORKER_ID: worker-0
    volumes:
      - states:/data
      - compiled-code:/cache
    # The image's check is for HTTP, which a worker does not serve. The API's /readyz shows whether one is up.
    healthcheck:
      disable: true
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  redis-data:
  states:
  compiled-code:

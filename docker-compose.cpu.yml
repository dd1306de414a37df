# Runs the worker on the CPU: docker compose -f docker-compose.yml -f docker-compose.cpu.yml up --build
services:
  worker:
    build:
      args:
        EXTRAS: ""
    environment:
      KETSERVE_DEVICE: cpu
      # Redis shares this machine's memory.
      KETSERVE_MEMORY_SHARE: "0.75"
    deploy: !reset null

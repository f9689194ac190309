# The server with its warehouse, a CPU agent and, in the profile gpu, a GPU agent. See docs/containers.md.
#
#     export NIGHTLAP_ROOT=/path/to/the/suite NIGHTLAP_PASSWORD=a-long-password
#     docker compose --profile gpu up --detach --build
name: nightlap

x-service: &service
  build: .
  # An init process reaps whatever a killed run leaves.
  init: true
  # This also waits for a server that isn't up yet.
  restart: unless-stopped
  # nightlap stops its run, and then tells the server.
  stop_grace_period: 60s
  security_opt: ["no-new-privileges:true"]

x-root: &root
  type: bind
  source: ${NIGHTLAP_ROOT:?Set NIGHTLAP_ROOT to the folder that holds suite.toml and its models}
  target: /srv/nightlap
  read_only: true

x-agent: &agent
  <<: *service
  depends_on: [server]
  # Each new container would otherwise have a new host name, which findings take for a new machine.
  uts: host
  environment:
    PREFECT_API_URL: ${NIGHTLAP_SERVER:-http://server:4200}/api
    PREFECT_API_AUTH_STRING: nightlap:${NIGHTLAP_PASSWORD:?Set NIGHTLAP_PASSWORD}

services:
  server:
    <<: *service
    command: [up, suite.toml, --host, 0.0.0.0, --pool, warehouse]
    # In a link, the host's name stands in for 0.0.0.0.
    uts: host
    environment:
      PREFECT_SERVER_API_AUTH_STRING: nightlap:${NIGHTLAP_PASSWORD:?Set NIGHTLAP_PASSWORD}
      # For links to the dashboard. A container can't tell where its port is published.
      NIGHTLAP_URL: ${NIGHTLAP_URL:-http://${NIGHTLAP_LISTEN:-127.0.0.1}:4200}
      NIGHTLAP_ALERT_URLS:
      NIGHTLAP_HEARTBEAT_URL:
    ports: ["${NIGHTLAP_LISTEN:-127.0.0.1}:4200:4200"]
    volumes: [*root, "server:/var/lib/nightlap", "lock:/run/nightlap"]

  cpu:
    <<: *agent
    command: [agent, --pool, cpu]
    volumes: [*root, "cpu:/var/lib/nightlap", "cache:/var/cache/nightlap", "lock:/run/nightlap"]

  gpu:
    <<: *agent
    profiles: [gpu]
    command: [agent, --pool, gpu]
    volumes: [*root, "gpu:/var/lib/nightlap", "cache:/var/cache/nightlap", "lock:/run/nightlap"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

volumes:
  server:
  cpu:
  gpu:
  cache:
  # The agents share the host's lock, so that only one measures at a time.
  lock:

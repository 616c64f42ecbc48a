# `docker compose up` runs the federation of federation.toml. Reports go to ./runs and to
# http://127.0.0.1:8000. A new client needs a service, a volume and a line under `setup`.

x-intfedsv: &intfedsv
  image: ${COMPOSE_PROJECT_NAME}-intfedsv
  pull_policy: never
  init: true

x-client: &client
  <<: *intfedsv
  command: client federation.toml --certs /certs --server server:9092 --threads 1
  depends_on: [server]
  networks: [federation]
  restart: on-failure:5

services:
  setup:
    <<: *intfedsv
    build: .
    pull_policy: build # so that every `up` takes in your edits
    user: root
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        python -P -m intfedsv.cli certs init /certs --config federation.toml --host server
        chown -R intfedsv /certs/server /certs/clients
        chown "intfedsv:$$(stat -c %g /owner)" runs
        chmod 2775 runs
    volumes:
      - ./federation.toml:/owner:ro
      - ./runs:/work/runs
      - authority:/certs/authority
      - server:/certs/server
      - north:/certs/clients/north
      - south:/certs/clients/south
      - west:/certs/clients/west

  server:
    <<: *intfedsv
    entrypoint: [sh, -c, 'umask 002 && exec python -P -m intfedsv.cli "$$@"', sh]
    command: server federation.toml --certs /certs --listen 0.0.0.0:9092
    environment:
      INTFEDSV_RESUME_UNFINISHED: ${RESUME:-yes}
    depends_on: &after-setup
      setup: { condition: service_completed_successfully }
    networks: [federation]
    restart: on-failure:5
    volumes: ["server:/certs:ro", "./data/server:/work/data/server:ro", "./runs:/work/runs"]

  north: { <<: *client, volumes: ["north:/certs:ro", "./data/north:/work/data/north:ro"] }
  south: { <<: *client, volumes: ["south:/certs:ro", "./data/south:/work/data/south:ro"] }
  west: { <<: *client, volumes: ["west:/certs:ro", "./data/west:/work/data/west:ro"] }

  reports:
    <<: *intfedsv
    command: serve runs --published-on-loopback ${PORT:-8000}
    depends_on: *after-setup
    networks: [reports]
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    volumes: ["./runs:/work/runs"]

networks:
  federation: { internal: true } # no way out, to the reports or anywhere else
  reports:

volumes:
  authority:
  server:
  north:
  south:
  west:

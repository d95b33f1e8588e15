# docker compose up                 serves on http://127.0.0.1:8000
# docker compose logs api           shows the API key that the first start makes
# docker compose up --scale api=3   puts three replicas behind the same port

x-foldin: &foldin
  build: .
  init: true
  restart: unless-stopped
  environment:
    - FOLDIN_DATABASE_URL=postgresql://foldin:${POSTGRES_PASSWORD:-foldin}@postgres:5432/foldin
    - FOLDIN_CONSOLE_COMMAND=docker compose run --rm --no-deps -v "$$PWD:/files:ro" -w /files api
    # Whatever is named here beats foldin.env, even if it is empty. So each key gets its FOLDIN_ prefix
    # only if the shell or .env sets it.
    - ${FOLDIN_API_KEY:+FOLDIN_}API_KEY=${FOLDIN_API_KEY:-}
    - ${FOLDIN_READ_KEY:+FOLDIN_}READ_KEY=${FOLDIN_READ_KEY:-}
    - ${FOLDIN_PUBLIC_KEY:+FOLDIN_}PUBLIC_KEY=${FOLDIN_PUBLIC_KEY:-}
    - ${FOLDIN_TOKEN_SECRET:+FOLDIN_}TOKEN_SECRET=${FOLDIN_TOKEN_SECRET:-}
  env_file:
    - path: foldin.env # any FOLDIN_* settings
      required: false
  volumes:
    - cache:/var/lib/foldin # compiled kernels and the model's file; both can be made again
  depends_on:
    migrate:
      condition: service_completed_successfully

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, shared_buffers=256MB, -c, max_connections=200, -c, jit=off]
    shm_size: 512mb
    restart: unless-stopped
    environment:
      POSTGRES_USER: foldin
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-foldin}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: the temporary server of a first start listens on the Unix socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, foldin]
      interval: 2s
      start_period: 5m

  migrate:
    <<: *foldin
    command: [migrate]
    restart: on-failure:5
    depends_on:
      postgres:
        condition: service_healthy

  trainer:
    <<: *foldin
    command: [train]
    healthcheck:
      test: [CMD, foldin, status, --check]
      interval: 30s
      start_period: 2m

  api:
    <<: *foldin
    command: [serve, --host, 0.0.0.0]
    stop_grace_period: 20s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 5s
      start_period: 5m

  proxy:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports:
      - 127.0.0.1:${FOLDIN_PORT:-8000}:8080
    configs:
      - source: proxy
        target: /etc/nginx/conf.d/default.conf
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 10s
    depends_on:
      api:
        condition: service_healthy

configs:
  proxy:
    content: |
      upstream api {
        zone api 64k;
        # Docker's DNS lists every replica, and is asked again as they come and go.
        resolver 127.0.0.11 valid=2s ipv6=off;
        server api:8000 resolve max_fails=0;
        keepalive 64;
      }
      server {
        listen 8080;
        access_log off;
        # foldin has its own limits, and answers with the reason.
        client_max_body_size 0;
        large_client_header_buffers 4 128k;
        location / {
          proxy_pass http://api;
          proxy_http_version 1.1;
          proxy_set_header Connection "";
          proxy_set_header Host $$http_host;
          # The public key's rate limit is for each visitor's address.
          proxy_set_header X-Forwarded-For $$proxy_add_x_forwarded_for;
          proxy_request_buffering off;
          # foldin gives a large write 300 seconds, and then answers with the reason.
          proxy_read_timeout 330s;
          proxy_send_timeout 330s;
          proxy_connect_timeout 1s;
          proxy_next_upstream error timeout http_503;
        }
      }

volumes:
  postgres:
  cache:
